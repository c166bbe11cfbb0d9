//! What a model's file says about the model.

use std::collections::BTreeMap;

/// The descriptive fields of an ONNX file. Those that it leaves out are empty or 0, as are all of a built program's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// The tool that wrote it.
    pub producer_name: String,
    /// That tool's version.
    pub producer_version: String,
    /// The model's namespace, such as `com.example`.
    pub domain: String,
    /// The model's own version.
    pub version: i64,
    /// The model's documentation.
    pub description: String,
    /// The main graph's name.
    pub graph_name: String,
    /// The main graph's documentation.
    pub graph_description: String,
    /// The model's own entries.
    pub properties: BTreeMap<String, String>,
}
