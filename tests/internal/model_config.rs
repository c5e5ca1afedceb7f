//! What a config says beyond its count of parameters: windows, heads, routers and how the matrices split.

use super::repo_path;
use itertools::Itertools;
use proptest::prelude::*;
use serde_json::{Value, json};
use tacos::formats::model_config::{PRESETS, read};
use tacos::formats::text::{Preset, Source};
use tacos::model::step::Router;
use tacos::model::transformer::{Block, BlockKind, Cut, Recurrent, Transformer};

/// Six layers of the family's own size, and then `changes`.
fn nested(family: &str, changes: Value) -> Source {
    let mut decoder = json!({"model_type": family, "num_hidden_layers": 6});
    decoder.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    Source::new("c.json", json!({"model_type": "llava", "text_config": decoder}).to_string())
}

fn model(family: &str, changes: Value) -> Transformer {
    read(&nested(family, changes)).unwrap()
}

fn preset(name: &str) -> Transformer {
    read(&Preset::find(PRESETS, name).unwrap().source()).unwrap()
}

/// A window as its tokens, `A` for full attention, and a letter for each other kind of block.
fn spelled(model: &Transformer) -> String {
    let word = |&block: &usize| match &model.blocks[block].kind {
        BlockKind::Attention(attention) => attention.window.map_or("A".into(), |window| window.to_string()),
        BlockKind::Recurrent(_) => "R".into(),
        BlockKind::FeedForward => "f".into(),
        BlockKind::Experts(_) => "e".into(),
    };
    model.layers.iter().map(|layer| layer.iter().map(word).join("")).join(" ")
}

fn sizes(block: &Block) -> Vec<(u64, u64, Cut)> {
    block.matrices.iter().map(|matrix| (matrix.inputs, matrix.outputs, matrix.cut)).collect()
}

#[test]
fn each_layer_has_its_blocks_and_window() {
    let sliding = json!({"use_sliding_window": true, "sliding_window": 9, "max_window_layers": 4});
    let listed = ["full_attention", "sliding_attention", "sliding_attention"].repeat(2);
    for (family, changes, layers) in [
        ("llama", json!({"sliding_window": 9}), "Af Af Af Af Af Af"),
        ("mistral", json!({"sliding_window": 9}), "9f 9f 9f 9f 9f 9f"),
        ("mistral", json!({"sliding_window": null}), "Af Af Af Af Af Af"),
        ("mistral", json!({"sliding_window": 9, "layer_types": listed}), "Af 9f 9f Af 9f 9f"),
        ("qwen2", json!({"sliding_window": 9, "max_window_layers": 4}), "Af Af Af Af Af Af"),
        ("qwen2", sliding.clone(), "Af Af Af Af 9f 9f"),
        ("qwen2_moe", sliding.clone(), "9e Ae 9e Ae Ae Ae"),
        ("qwen3_moe", sliding.clone(), "9e 9e 9e 9e 9e 9e"),
        ("qwen3_moe", json!({"decoder_sparse_step": 2, "mlp_only_layers": [3]}), "Af Ae Af Af Af Ae"),
        ("smollm3", sliding, "Af Af Af 9f Af Af"),
        ("gpt_oss", json!({}), "128e Ae 128e Ae 128e Ae"),
        ("gemma3_text", json!({"sliding_window": 9, "sliding_window_pattern": 3}), "9f 9f Af 9f 9f Af"),
        ("gemma4_text", json!({"sliding_window": 9, "layer_types": listed}), "Af 9f 9f Af 9f Af"),
        ("llama4_text", json!({"attention_chunk_size": 9, "interleave_moe_layer_step": 2}), "9f 9e 9f Ae 9f 9e"),
        ("llama4_text", json!({"attention_chunk_size": null, "no_rope_layers": []}), "Ae Ae Ae Ae Ae Ae"),
        ("deepseek_v32", json!({"index_topk": 9}), "9f 9f 9f 9e 9e 9e"),
        ("deepseek_v4", json!({"compress_ratios": [0, 0, 4, 128, 4, 128]}), "128e 128e 640e 128e 640e 128e"),
        ("jamba", json!({"attn_layer_period": 3, "attn_layer_offset": 1}), "Rf Ae Rf Re Af Re"),
        ("nemotron_h", json!({"hybrid_override_pattern": "M-M*EM"}), "R f R A e R"),
        ("falcon_h1", json!({}), "ARf ARf ARf ARf ARf ARf"),
        ("mamba2", json!({}), "R R R R R R"),
        ("qwen3_next", json!({}), "Re Re Re Ae Re Re"),
        ("qwen4_text", json!({"indexer_budget": 9}), "Rf Rf Rf 9f Rf Rf"),
        ("lfm3", json!({"sliding_window": 9}), "Rf Rf Af Rf 9f Rf"),
        ("minimax", json!({"attn_type_list": [0, 0, 1, 0, 0, 1]}), "Re Re Ae Re Re Ae"),
    ] {
        let model = model(family, changes.clone());
        assert_eq!(spelled(&model), layers, "{family} {changes}");
        assert_eq!(model.layers.iter().flatten().unique().count(), model.blocks.len());
    }
}

#[test]
fn matrices_are_fused_and_cut_as_in_training() {
    use Cut::*;
    let llama = preset("llama3-8b");
    assert_eq!(sizes(&llama.blocks[0]), [(4096, 6144, Outputs), (4096, 4096, Inputs)]);
    assert_eq!(sizes(&llama.blocks[1]), [(4096, 28672, Outputs), (14336, 4096, Inputs)]);
    let deepseek = preset("deepseek-v3");
    let [attention, experts] = [0, 1].map(|at| &deepseek.blocks[deepseek.layers[60][at]]);
    let latent = [(7168, 1536, Whole), (1536, 24576, Outputs), (7168, 576, Whole), (512, 32768, Outputs)];
    assert_eq!(sizes(attention), [&latent[..], &[(16384, 7168, Inputs)]].concat());
    assert_eq!(sizes(experts), [(7168, 256, Whole), (7168, 4096, Outputs), (2048, 7168, Inputs)]);
    assert_eq!(experts.expert_parameters(), 256 * 3 * 7168 * 2048);
    assert_eq!(deepseek.extra_layers, 1);
}

#[test]
fn a_router_has_groups_only_where_they_limit_it() {
    let groups = |family, changes| model(family, changes).router().map(|it| (it.groups, it.groups_per_token));
    let router = Router { experts: 256, per_token: 8, groups: 8, groups_per_token: 4 };
    assert_eq!(preset("deepseek-v3").router(), Some(router));
    assert_eq!(groups("deepseek_v3", json!({"n_routed_experts": 12})), Some((1, 1)));
    assert_eq!(groups("deepseek_v3", json!({"first_k_dense_replace": 6})), None);
    let v2 = |method| json!({"num_experts_per_tok": 6, "n_group": 8, "topk_group": 3, "topk_method": method});
    assert_eq!(groups("deepseek_v2", v2("group_limited_greedy")), Some((8, 3)));
    assert_eq!(groups("deepseek_v2", v2("greedy")), Some((1, 1)));
}

#[test]
fn a_recurrent_block_has_its_heads_and_state() {
    for (family, heads, groups, state) in
        [("mamba", 1536, 1536, 1536 * 16), ("mamba2", 128, 8, 128 * 64 * 128), ("qwen3_next", 32, 16, 32 * 128 * 128)]
    {
        let recurrent = Recurrent { heads, groups, state, is_mamba: family.contains("amba") };
        assert_eq!(model(family, json!({})).blocks[0].kind, BlockKind::Recurrent(recurrent));
    }
}

#[test]
fn the_other_towers_are_named() {
    let left_out = |config: Value| read(&Source::new("c.json", config.to_string())).unwrap().left_out;
    let with = |audio| json!({"model_type": "gemma4", "text_config": {}, "vision_config": {}, "audio_config": audio});
    assert_eq!(left_out(with(json!({}))), ["the vision encoder", "the audio encoder"]);
    assert_eq!(left_out(with(Value::Null)), ["the vision encoder"]);
    assert!(preset("llama3-8b").left_out.is_empty());
}

#[test]
fn every_file_of_a_model_is_a_preset() {
    let files = std::fs::read_dir(repo_path("collectives/models")).unwrap();
    let files = files.map(|file| file.unwrap().file_name().into_string().unwrap()).sorted();
    assert!(files.eq(PRESETS.iter().map(|preset| format!("{}.json", preset.name)).sorted()));
}

fn families() -> toml::Table {
    include_str!("../../src/formats/model_config/families.toml").parse().unwrap()
}

#[test]
fn the_reference_lists_every_family() {
    let page = include_str!("../../docs/reference/models.md");
    let multimodal = include_str!("../../src/formats/model_config/multimodal.csv").lines().skip(2);
    let families = families();
    for name in families.keys().map(String::as_str).chain(multimodal.filter_map(|row| row.split(',').next())) {
        assert!(page.contains(&format!("`{name}`")), "{name}");
    }
}

/// A family, and some of the keys that any family has a default for, with extreme values.
fn odd_config() -> impl Strategy<Value = Source> {
    let families = families();
    let defaults = families.values().filter_map(|family| family.get("defaults")?.as_str());
    let keys = defaults.flat_map(str::split_whitespace).filter_map(|entry| Some(entry.split_once('=')?.0.to_owned()));
    let values = json!([0, 1, 2, 3, 1 << 20, 1 << 20, -1, 0.5, 1e300, null, true, "auto", [], [1, 2], {}]);
    let change = (prop::sample::select(keys.collect_vec()), prop::sample::select(values.as_array().unwrap().clone()));
    (prop::sample::select(families.keys().cloned().collect_vec()), prop::collection::vec(change, 0..5))
        .prop_map(|(family, changes)| nested(&family, Value::Object(changes.into_iter().collect())))
}

proptest! {
    #![proptest_config(super::common::fabrics::seeded(2000))]
    #[test]
    fn any_config_gives_a_whole_model_or_an_error_with_its_file(source in odd_config()) {
        match read(&source) {
            Ok(model) => {
                prop_assert!(model.layers.iter().all(|layer| !layer.is_empty()));
                prop_assert!(model.all_blocks().flat_map(|block| &block.matrices).all(|it| it.parameters() > 0));
            }
            Err(error) => prop_assert!(error.to_string().contains("c.json")),
        }
    }
}
