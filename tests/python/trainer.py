"""Trains a small GPT-2 with Hugging Face's Trainer, and saves each rank's weights. It imports nothing of tacos.

torchrun --nproc-per-node 2 trainer.py BACKEND FOLDER
"""

import sys

import torch
import torch.distributed as dist
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

backend, folder = sys.argv[1:]
dist.init_process_group(backend)
torch.manual_seed(0)
config = GPT2Config(vocab_size=256, n_positions=32, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
model = GPT2LMHeadModel(config)
texts = [{"input_ids": it, "labels": it} for it in torch.randint(256, (64, 32))]
settings = {"max_steps": 8, "per_device_train_batch_size": 2, "optim": "sgd", "learning_rate": 0.1}
arguments = TrainingArguments(folder, use_cpu=True, save_strategy="no", disable_tqdm=True, report_to=[], **settings)
Trainer(model, arguments, train_dataset=texts).train()
torch.save(model.state_dict(), f"{folder}/{backend}-{dist.get_rank()}.pt")
dist.destroy_process_group()
