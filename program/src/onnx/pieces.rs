//! Finds the stretches of a graph that another runtime must run whole, because values pass between their nodes that
//! placewise cannot hold: sequences, optionals, strings, and tensors of types such as `float8e4m3fn`.

use rustc_hash::{FxHashMap, FxHashSet};

use super::attributes::Attributes;
use super::error::Refusal;
use super::import::{Imported, Importer};
use super::schema::{Graph, Node, Tensor};
use super::{foreign, operators, order, types};

/// Whether a stored weight is left to the pieces that read it.
pub(super) fn is_foreign_weight(stored: &Tensor) -> bool {
    matches!(types::dtype_of(stored.element_type.into()), Err(Refusal::Type(_)))
}

/// Whether an operator's results are ordinary tensors, whatever it reads.
fn leaves_foreign_types(node: &Node) -> bool {
    const ALWAYS: [&str; 14] = [
        "Cast",
        "ConcatFromSequence",
        "DequantizeLinear",
        "Equal",
        "Greater",
        "Less",
        "MatMulNBits",
        "OptionalHasElement",
        "RegexFullMatch",
        "SequenceAt",
        "SequenceLength",
        "Shape",
        "Size",
        "TfIdfVectorizer",
    ];
    ALWAYS.contains(&node.operator.as_str())
}

impl Importer<'_> {
    /// Imports the model's own nodes. A piece runs from a node that makes or reads such a value until none is left to
    /// be read, and takes the nodes between with it.
    pub fn nodes_and_pieces(&mut self, graph: &Graph) -> Imported {
        self.count_nodes(graph.nodes.len())?;
        let nodes = order::sorted(&graph.nodes)?;
        let mut last_readers = FxHashMap::default();
        for (position, node) in nodes.iter().enumerate() {
            last_readers.extend(order::names_read(node).into_iter().map(|name| (name, position)));
        }
        let weights: Vec<_> = graph
            .initializers
            .iter()
            .filter(|stored| is_foreign_weight(stored) && !self.int4_weights.contains(&stored.name))
            .collect();
        let mut unheld: FxHashSet<&str> = weights.iter().map(|stored| stored.name.as_str()).collect();
        let outputs: FxHashSet<&str> = graph.outputs.iter().map(|output| output.name.as_str()).collect();
        // The piece that is being gathered: its first node, and the last that must be in it.
        let mut piece: Option<(usize, usize)> = None;
        for (position, node) in nodes.iter().enumerate() {
            let reads_unheld = order::names_read(node).iter().any(|name| unheld.contains(name));
            let makes_unheld = self.makes_unheld(node) || reads_unheld && !leaves_foreign_types(node);
            if reads_unheld || makes_unheld {
                let (_, last) = piece.get_or_insert((position, position));
                // The model's outputs have their types checked where they are declared.
                for name in node
                    .outputs
                    .iter()
                    .filter(|name| makes_unheld && !outputs.contains(name.as_str()))
                {
                    unheld.insert(name);
                    *last = (*last).max(last_readers.get(name.as_str()).copied().unwrap_or(0));
                }
            }
            match piece {
                None => self.node(node)?,
                Some((first, last)) if last <= position => {
                    let is_wanted = |name: &str| {
                        outputs.contains(name)
                            || last_readers.get(name).is_some_and(|&reader| reader > position)
                    };
                    self.foreign(&nodes[first..=position], &weights, &is_wanted)?;
                    piece = None;
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Whether a node, or one inside it, may make such a value out of ordinary tensors.
    fn makes_unheld(&self, node: &Node) -> bool {
        let has_foreign_type = || {
            let attributes = self
                .standard_opset(node)
                .map(|opset| Attributes::new(node, opset, self.folder));
            attributes.is_ok_and(|attributes| matches!(operators::define(&attributes), Err(Refusal::Type(_))))
        };
        let holds_one = |graph: &Graph| {
            graph.initializers.iter().any(is_foreign_weight)
                || graph.nodes.iter().any(|node| self.makes_unheld(node))
        };
        !foreign::gives_tensors(node) && !leaves_foreign_types(node)
            || has_foreign_type()
            || node.subgraphs().any(holds_one)
    }
}
