//! Reads what a file says about its model.

use std::collections::BTreeMap;

use super::schema::{Graph, Model};
use crate::source::Header;

pub(super) fn read(model: &Model, graph: &Graph) -> Header {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Header {
        producer_name: model.producer_name.clone(),
        producer_version: model.producer_version.clone(),
        domain: text(&model.domain),
        version: model.version,
        description: text(&model.description),
        graph_name: graph.name.clone(),
        graph_description: text(&graph.description),
        properties: model
            .metadata
            .iter()
            .map(|entry| (entry.key.clone(), text(&entry.value)))
            .collect(),
    }
}

/// The model's own entries, over those of the header's fields that are not empty.
pub(super) fn metadata(header: &Header, opset: Option<i64>) -> BTreeMap<String, String> {
    let producer = format!("{} {}", header.producer_name, header.producer_version);
    let standard = [
        ("producer", producer.trim().into()),
        ("graph", header.graph_name.clone()),
        ("description", header.description.clone()),
        (
            "opset",
            opset.map(|version| version.to_string()).unwrap_or_default(),
        ),
    ];
    let standard = standard.into_iter().filter(|(_, value)| !value.is_empty());
    standard
        .map(|(key, value)| (key.into(), value))
        .chain(header.properties.clone())
        .collect()
}
