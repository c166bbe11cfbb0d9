//! Rewrites each sequence inside a model as two tensors, so that branches, loops and stages carry it as any other value.
//!
//! The first holds all its elements end to end, and keeps the sequence's name. The second lists their shapes.

use rustc_hash::FxHashSet;

use super::order;
use super::schema::{Graph, Node, ValueInfo, is_standard};

/// No name in a file that ONNX's own tools accept ends like this.
const SHAPES_SUFFIX: &str = "\0shapes";
const MAKERS: [&str; 5] = [
    "SequenceEmpty",
    "SequenceConstruct",
    "SplitToSequence",
    "SequenceInsert",
    "SequenceErase",
];
/// Their first input is a sequence.
const READERS: [&str; 5] = [
    "SequenceInsert",
    "SequenceErase",
    "SequenceAt",
    "SequenceLength",
    "ConcatFromSequence",
];

/// The rewritten graph. `None` if it has no sequence, or has one that goes anywhere but to the operators above.
pub(super) fn as_tensors(graph: &Graph) -> Option<Graph> {
    if !makes_sequences(graph) {
        return None;
    }
    let (mut graph, mut sequences) = (graph.clone(), FxHashSet::default());
    rewrite(&mut graph, &mut sequences)?;
    graph
        .outputs
        .iter()
        .all(|output| !sequences.contains(&output.name))
        .then_some(graph)
}

/// Whether a sequence operator has its sequences as pairs.
pub(super) fn is_rewritten(node: &Node) -> bool {
    node.inputs
        .iter()
        .chain(&node.outputs)
        .any(|name| name.ends_with(SHAPES_SUFFIX))
}

fn makes_sequences(graph: &Graph) -> bool {
    graph
        .nodes
        .iter()
        .any(|node| MAKERS.contains(&&*node.operator) || node.subgraphs().any(makes_sequences))
}

fn shapes_of(name: &str) -> String {
    format!("{name}{SHAPES_SUFFIX}")
}

/// `sequences` has the names that are sequences where the graph begins, and gets the graph's own.
fn rewrite(graph: &mut Graph, sequences: &mut FxHashSet<String>) -> Option<()> {
    let mut nodes = Vec::new();
    for node in order::sorted(&graph.nodes).ok()? {
        let (mut node, operator) = (
            node.clone(),
            if is_standard(&node.domain) {
                &*node.operator
            } else {
                ""
            },
        );
        let reads_sequence = |node: &Node, position: usize| {
            node.inputs
                .get(position)
                .is_some_and(|name| sequences.contains(name))
        };
        let is_reader = READERS.contains(&operator) || operator == "Identity" && reads_sequence(&node, 0);
        let has_stray =
            (usize::from(is_reader)..node.inputs.len()).any(|position| reads_sequence(&node, position));
        let made: Vec<usize> = match operator {
            "Loop" => rewrite_loop(&mut node, sequences)?,
            _ if has_stray || is_reader && !reads_sequence(&node, 0) => return None,
            "If" => rewrite_branches(&mut node, sequences)?,
            "Identity" if is_reader => {
                let [inputs, outputs] = [&node.inputs, &node.outputs]
                    .map(|names| names.iter().map(|name| shapes_of(name)).collect());
                nodes.push(Node {
                    inputs,
                    outputs,
                    ..node.clone()
                });
                vec![0]
            }
            _ => {
                for subgraph in subgraphs(&mut node) {
                    rewrite(subgraph, &mut sequences.clone())?;
                }
                if is_reader {
                    node.inputs.insert(1, shapes_of(&node.inputs[0]));
                }
                if MAKERS.contains(&operator) {
                    node.outputs.insert(1, shapes_of(node.outputs.first()?));
                }
                Vec::from_iter(MAKERS.contains(&operator).then_some(0))
            }
        };
        sequences.extend(
            made.into_iter()
                .filter_map(|position| node.outputs.get(position).cloned()),
        );
        nodes.push(node);
    }
    graph.nodes = nodes;
    Some(())
}

fn subgraphs(node: &mut Node) -> impl Iterator<Item = &mut Graph> {
    node.attributes
        .iter_mut()
        .filter_map(|attribute| attribute.graph.as_deref_mut())
}

/// Clears the declared type of each of these values, and inserts their shapes at a position.
fn pair_up(values: &mut Vec<ValueInfo>, positions: impl Iterator<Item = usize>, at: usize) -> Option<()> {
    let mut shapes = Vec::new();
    for position in positions {
        let value = values.get_mut(position)?;
        value.value_type = None;
        shapes.push(ValueInfo {
            name: shapes_of(&value.name),
            value_type: None,
        });
    }
    values.get(..at)?;
    values.splice(at..at, shapes);
    Some(())
}

/// Returns the positions of the outputs that are sequences.
fn rewrite_branches(node: &mut Node, sequences: &FxHashSet<String>) -> Option<Vec<usize>> {
    let mut made: Option<Vec<usize>> = None;
    for branch in subgraphs(node) {
        let (mut inside, count) = (sequences.clone(), branch.outputs.len());
        rewrite(branch, &mut inside)?;
        let own: Vec<_> = (0..count)
            .filter(|&position| inside.contains(&branch.outputs[position].name))
            .collect();
        if *made.get_or_insert_with(|| own.clone()) != own {
            return None;
        }
        pair_up(&mut branch.outputs, own.into_iter(), count)?;
    }
    for &position in made.iter().flatten() {
        node.outputs.push(shapes_of(node.outputs.get(position)?));
    }
    made
}

/// The shapes are carried after the other values. Returns the positions of the outputs that are sequences.
fn rewrite_loop(node: &mut Node, sequences: &FxHashSet<String>) -> Option<Vec<usize>> {
    let carried = node.inputs.len().saturating_sub(2);
    let made: Vec<_> = (0..carried)
        .filter(|&position| sequences.contains(&node.inputs[2 + position]))
        .collect();
    let (body, mut inside) = (subgraphs(node).next()?, sequences.clone());
    for (position, input) in body.inputs.iter().enumerate() {
        if position >= 2 && made.contains(&(position - 2)) {
            inside.insert(input.name.clone());
        } else {
            inside.remove(&input.name);
        }
    }
    rewrite(body, &mut inside)?;
    let given = (1..body.outputs.len()).filter(|&position| inside.contains(&body.outputs[position].name));
    if !given.eq(made.iter().map(|position| 1 + position)) {
        return None;
    }
    pair_up(
        &mut body.inputs,
        made.iter().map(|position| 2 + position),
        2 + carried,
    )?;
    pair_up(
        &mut body.outputs,
        made.iter().map(|position| 1 + position),
        1 + carried,
    )?;
    node.outputs
        .resize(node.outputs.len().max(carried), String::new());
    for (added, &position) in made.iter().enumerate() {
        node.inputs.push(shapes_of(&node.inputs[2 + position]));
        let name = &node.outputs[position];
        node.outputs.insert(
            carried + added,
            if name.is_empty() {
                String::new()
            } else {
                shapes_of(name)
            },
        );
    }
    Some(
        made.into_iter()
            .filter(|&position| !node.outputs[position].is_empty())
            .collect(),
    )
}
