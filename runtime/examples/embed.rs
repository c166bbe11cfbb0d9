//! Turns a ragged batch of sentences into embeddings with MiniLM.
//!
//! `cargo run --release --features embed-example --example embed FOLDER`, where the folder holds `tokenizer.json` and
//! `onnx/model.onnx` of <https://huggingface.co/Xenova/all-MiniLM-L6-v2>.

use std::path::{Path, PathBuf};

use placewise::{BoxError, DType, Dim, Engine, Function, Program, TensorView};
use tokenizers::{Encoding, PaddingParams, Tokenizer};

/// Pairs that mean much the same.
const SENTENCES: [&str; 6] = [
    "A dog is running through the park.",
    "The puppy sprints across the grass, chasing a ball that somebody threw.",
    "Interest rates rose.",
    "The central bank made borrowing more expensive again this quarter.",
    "Simmer the onions in butter until they are soft.",
    "Cook the garlic gently in oil.",
];

struct Embedder {
    tokenizer: Tokenizer,
    model: Function,
    pooling: Function,
}

impl Embedder {
    fn new(engine: &Engine, folder: &Path) -> Result<Self, BoxError> {
        let mut tokenizer = Tokenizer::from_file(folder.join("tokenizer.json"))?;
        tokenizer.with_padding(Some(PaddingParams::default()));
        let model = engine.compile(&Program::load(folder.join("onnx/model.onnx"))?)?;
        Ok(Self {
            tokenizer,
            model,
            pooling: engine.compile(&pooling()?)?,
        })
    }

    /// A unit vector for each sentence. The batch is padded to its longest.
    fn embed(&self, sentences: &[&str]) -> Result<Vec<Vec<f32>>, BoxError> {
        let encodings = self.tokenizer.encode_batch(sentences.to_vec(), true)?;
        let shape = [encodings.len(), encodings[0].len()];
        let column = |field: fn(&Encoding) -> &[u32]| -> Vec<i64> {
            encodings
                .iter()
                .flat_map(field)
                .map(|&number| number.into())
                .collect()
        };
        let [ids, mask, types] = [
            Encoding::get_ids,
            Encoding::get_attention_mask,
            Encoding::get_type_ids,
        ]
        .map(column);
        let mask = TensorView::new(&mask, &shape)?;

        // The tokens' states stay wherever the model ran, and only the pooled vectors come back.
        let call = self
            .model
            .call()
            .input("input_ids", TensorView::new(&ids, &shape)?);
        let call = call
            .input("attention_mask", &mask)
            .input("token_type_ids", TensorView::new(&types, &shape)?);
        let states = call.keep("last_hidden_state").run()?;
        let pooled = self
            .pooling
            .run(&[(&states["last_hidden_state"]).into(), (&mask).into()])?;
        let width = pooled[0].shape()[1];
        Ok(pooled[0]
            .as_slice::<f32>()?
            .chunks(width)
            .map(<[f32]>::to_vec)
            .collect())
    }
}

/// The sum of each sentence's real tokens' states, scaled to length 1.
fn pooling() -> placewise::Result<Program> {
    let mut builder = Program::builder();
    let [batch, tokens, width] = ["batch", "tokens", "width"].map(Dim::from);
    let states = builder.input("states", DType::F32, &[batch.clone(), tokens.clone(), width])?;
    let mask = builder.input("mask", DType::I64, &[batch.clone(), tokens.clone()])?;
    let mask = builder.reshape(mask, &[batch, tokens, 1.into()])?;
    let mask = builder.cast(mask, DType::F32)?;
    let real = builder.mul(states, mask)?;
    let sum = builder.sum(real, &[1], false)?;
    let squares = builder.mul(sum, sum)?;
    let squared_length = builder.sum(squares, &[1], true)?;
    let length = builder.sqrt(squared_length)?;
    let unit = builder.div(sum, length)?;
    builder.output("embeddings", unit)?;
    builder.finish()
}

fn cosine(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn main() -> Result<(), BoxError> {
    let folder = std::env::args_os()
        .nth(1)
        .map(PathBuf::from)
        .ok_or("give the folder that holds the model")?;
    let embedder = Embedder::new(&Engine::auto(), &folder)?;
    let embeddings = embedder.embed(&SENTENCES)?;
    for (at, embedding) in embeddings.iter().enumerate() {
        let others = (0..SENTENCES.len()).filter(|&other| other != at);
        let likeness = |other: usize| cosine(embedding, &embeddings[other]);
        let nearest = others
            .max_by(|&a, &b| likeness(a).total_cmp(&likeness(b)))
            .unwrap_or(at);
        println!(
            "{:.2}  {:?} is nearest to {:?}",
            likeness(nearest),
            SENTENCES[at],
            SENTENCES[nearest]
        );
        assert_eq!(nearest, at ^ 1, "a sentence should be nearest to its pair");
    }
    let alone = embedder.embed(&SENTENCES[2..3])?;
    assert!(
        cosine(&alone[0], &embeddings[2]) > 0.9999,
        "padding should change nothing"
    );
    Ok(())
}
