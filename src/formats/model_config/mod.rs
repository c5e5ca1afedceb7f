//! A Hugging Face `config.json`, of a decoder in a family that tacos can count, or of a multimodal model around one.

mod attention;
mod choices;
mod decoder;
mod family;
mod feed_forward;
mod keys;
mod layers;
mod recurrent;
mod streams;
mod unread;
mod weights;

use super::text::{InputError, Preset, Source, presets};
use crate::model::transformer::Transformer;
use crate::support::{names, table};
use family::Family;
use keys::{Keys, Result, error_at_key};
use serde::Deserialize;
use serde_json::{Map, Value};
use std::sync::LazyLock;

/// The configs in `collectives/models/`.
pub const PRESETS: &[Preset] = presets!("collectives/models", ".json":
    "llama3-8b", "llama3-70b", "llama3-405b", "gpt3-175b", "mixtral-8x7b", "qwen3-30b-a3b", "qwen3-235b-a22b",
    "gpt-oss-120b", "deepseek-v3", "kimi-k2",
);

/// A thousand times the largest models, and few enough for an `f64` to count exactly.
const MOST_PARAMETERS: u64 = 10u64.pow(15);

const DECODER: &str = "text_config";
const TIED: &str = "tie_word_embeddings";

/// A model that feeds a decoder from other towers, and leaves the decoder as it is.
#[derive(Deserialize)]
struct Multimodal {
    name: &'static str,
    /// The decoder's family, unless it names one.
    decoder: &'static str,
    /// Whether the decoder's embeddings stay tied even if the outer config says that they are not.
    decoder_ties: bool,
}

static MULTIMODAL: LazyLock<Vec<Multimodal>> = LazyLock::new(|| table::built_in(include_str!("multimodal.csv")));

type Object = Map<String, Value>;

pub fn read(source: &Source) -> Result<Transformer> {
    // Python writes these two words, which JSON lacks. No dimension may be so large.
    let text = source.text.replace("Infinity", "1e308").replace("NaN", "1e308");
    let whole: Value = serde_json::from_str(&text)
        .map_err(|error| source.error(format!("invalid JSON: {error}; give the model's config.json")))?;
    let whole =
        whole.as_object().ok_or_else(|| source.error("this is no JSON object; give the model's config.json"))?;
    let Some(name) = whole.get("model_type").and_then(Value::as_str) else {
        let cause = "must name the family, which says what `hidden_size` and the other keys add up to; give the \
                     model's config.json";
        return Err(error_at_key(source, 0, "model_type", cause));
    };
    let model = match MULTIMODAL.iter().find(|it| it.name == name) {
        Some(outer) => multimodal(source, outer, whole)?,
        None => decoder(source, name, whole, None, |is_tied| is_tied)?,
    };
    if model.blocks.iter().flat_map(|block| &block.matrices).any(|matrix| matrix.parameters() == 0) {
        return Err(source.error("a width that follows from the model's others is 0; check its dimensions"));
    }
    if model.parameters() > MOST_PARAMETERS {
        return Err(source.error(format!("the model has over {MOST_PARAMETERS:e} parameters; check its dimensions")));
    }
    Ok(model)
}

/// `ties` tells whether the embeddings are tied, from what the `object` says.
fn decoder(
    source: &Source,
    name: &str,
    object: &Object,
    parent: Option<&str>,
    ties: impl Fn(bool) -> bool,
) -> Result<Transformer> {
    let family = Family::named(name).ok_or_else(|| unknown(source, name))?;
    let keys = Keys::new(source, &family, object, parent);
    let model = decoder::read(&keys)?;
    unread::refuse(&keys)?;
    Ok(Transformer { is_tied: ties(model.is_tied) && !family.never_ties, ..model })
}

fn multimodal(source: &Source, outer: &Multimodal, whole: &Object) -> Result<Transformer> {
    let mut rest = whole.clone();
    let [vision, audio] = ["vision_config", "audio_config"].map(|tower| rest.remove(tower).map(|it| !it.is_null()));
    let towers = [(vision.unwrap_or(true), "the vision encoder"), (audio.unwrap_or(false), "the audio encoder")];
    let left_out = towers.iter().filter(|tower| tower.0).map(|tower| tower.1.into()).collect();
    let not_a_flag = || error_at_key(source, 0, TIED, "needs true or false");
    let stated =
        whole.get(TIED).filter(|it| !it.is_null()).map(|it| it.as_bool().ok_or_else(not_a_flag)).transpose()?;
    let ties = |inner| stated.map_or(inner, |is_tied| is_tied || outer.decoder_ties && inner);
    let model = match rest.remove(DECODER) {
        Some(Value::Object(inner)) => {
            let name = inner.get("model_type").filter(|name| !name.is_null());
            let name = name.map_or(outer.decoder.into(), |it| it.as_str().map_or_else(|| it.to_string(), String::from));
            decoder(source, &name, &inner, Some(DECODER), ties)?
        }
        // Qwen2-VL's files have the decoder's keys at the top.
        None | Some(Value::Null) if whole.contains_key("num_hidden_layers") => {
            decoder(source, outer.decoder, &rest, None, ties)?
        }
        _ => return Err(error_at_key(source, 0, DECODER, "needs the decoder's keys; give the model's config.json")),
    };
    Ok(Transformer { left_out, ..model })
}

fn unknown(source: &Source, name: &str) -> InputError {
    let nearest = names::nearest(name, Family::names().chain(MULTIMODAL.iter().map(|it| it.name)));
    let nearest = nearest.map_or(String::new(), |it| format!(", of which the nearest in name is {it}"));
    let start = source.text.find(&format!("\"{name}\"")).and_then(|at| source.text[..at].rfind("\"model_type\""));
    let cause = format_args!(
        "is {:.64}, a family that tacos does not read; write the traffic as a step file. docs/reference/models.md \
         lists the families{nearest}",
        name.escape_debug().to_string()
    );
    error_at_key(source, start.unwrap_or(0), "model_type", cause)
}
