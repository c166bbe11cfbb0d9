//! Puts nodes in an order in which they can run, and finds what a subgraph reads from outside.

use rustc_hash::{FxHashMap, FxHashSet};

use super::LoadError;
use super::schema::{Graph, Node};

/// The names that a node reads, those that its subgraphs capture included.
pub(super) fn names_read(node: &Node) -> Vec<&str> {
    let own = node
        .inputs
        .iter()
        .map(String::as_str)
        .filter(|name| !name.is_empty());
    own.chain(node.subgraphs().flat_map(captured)).collect()
}

fn captured(graph: &Graph) -> Vec<&str> {
    let given = graph
        .inputs
        .iter()
        .map(|input| &input.name)
        .chain(graph.initializers.iter().map(|tensor| &tensor.name));
    let defined: FxHashSet<&str> = given
        .chain(graph.nodes.iter().flat_map(|node| &node.outputs))
        .map(String::as_str)
        .collect();
    let read = graph
        .nodes
        .iter()
        .flat_map(names_read)
        .chain(graph.outputs.iter().map(|output| output.name.as_str()));
    read.filter(|name| !defined.contains(name)).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    Waiting,
    Open,
    Done,
}

/// The nodes, each after those that it reads. An order that is right already is kept.
pub(super) fn sorted(nodes: &[Node]) -> Result<Vec<&Node>, LoadError> {
    let mut producers = FxHashMap::<&str, usize>::default();
    for (position, node) in nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            if let Some(first) = producers.insert(name, position) {
                let (first, second) = (nodes[first].label(), node.label());
                return Err(LoadError::Invalid(format!(
                    "`{name}` is computed twice, by `{first}` and `{second}`"
                )));
            }
        }
    }
    let (mut visits, mut order) = (vec![Visit::Waiting; nodes.len()], Vec::with_capacity(nodes.len()));
    let mut path: Vec<(usize, Vec<&str>)> = Vec::new();
    for root in 0..nodes.len() {
        let mut next = Some(root);
        loop {
            match next.map(|position| (position, visits[position])) {
                Some((position, Visit::Waiting)) => {
                    visits[position] = Visit::Open;
                    path.push((position, names_read(&nodes[position])));
                }
                Some((position, Visit::Open)) => return Err(cycle(nodes, &path, position)),
                _ => {}
            }
            let Some((position, unread)) = path.last_mut() else {
                break;
            };
            next = unread.last().and_then(|name| producers.get(name).copied());
            if unread.pop().is_none() {
                visits[*position] = Visit::Done;
                order.push(&nodes[*position]);
                path.pop();
            }
        }
    }
    Ok(order)
}

fn cycle(nodes: &[Node], path: &[(usize, Vec<&str>)], start: usize) -> LoadError {
    const MOST_SHOWN: usize = 8;
    let members = path
        .iter()
        .map(|&(position, _)| position)
        .skip_while(|&position| position != start);
    let mut names: Vec<_> = members
        .chain([start])
        .map(|position| nodes[position].label())
        .collect();
    if names.len() > MOST_SHOWN {
        names.splice(MOST_SHOWN - 2..names.len() - 1, ["..."]);
    }
    LoadError::Invalid(format!("its nodes form a cycle: `{}`", names.join("` reads `")))
}
