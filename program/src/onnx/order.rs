//! Puts nodes in an order in which they can run, and finds what a subgraph reads from outside.

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::DfsPostOrder;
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
    // A gradient names what it is of in an attribute.
    let named = node
        .attributes
        .iter()
        .filter(|attribute| node.operator == "Gradient" && attribute.name == "y");
    let named = named.filter_map(|attribute| str::from_utf8(attribute.text.as_deref()?).ok());
    own.chain(named)
        .chain(node.subgraphs().flat_map(captured))
        .collect()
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

/// The nodes, each with an edge to every node whose output it reads.
type Dependencies<'a> = DiGraph<&'a Node, ()>;

/// The nodes, each after those that it reads. An order that is right already is kept.
pub(super) fn sorted(nodes: &[Node]) -> Result<Vec<&Node>, LoadError> {
    let graph = dependencies(nodes)?;
    let mut is_sorted = vec![false; nodes.len()];
    let mut order = Vec::with_capacity(nodes.len());
    // Unlike petgraph's `toposort`, a post-order search from each node in turn keeps the file's order.
    let mut search = DfsPostOrder::empty(&graph);
    for root in graph.node_indices() {
        search.move_to(root);
        while let Some(node) = search.next(&graph) {
            if graph.neighbors(node).all(|read| is_sorted[read.index()]) {
                is_sorted[node.index()] = true;
                order.push(graph[node]);
            }
        }
        if !is_sorted[root.index()] {
            return Err(cycle(&graph, root, &is_sorted));
        }
    }
    Ok(order)
}

fn dependencies(nodes: &[Node]) -> Result<Dependencies<'_>, LoadError> {
    let mut graph = Dependencies::with_capacity(nodes.len(), 2 * nodes.len());
    let mut producers = FxHashMap::<&str, NodeIndex>::default();
    for node in nodes {
        let index = graph.add_node(node);
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            if let Some(first) = producers.insert(name, index) {
                let (first, second) = (graph[first].label(), node.label());
                return Err(LoadError::Invalid(format!(
                    "`{name}` is computed twice, by `{first}` and `{second}`"
                )));
            }
        }
    }
    for reader in graph.node_indices() {
        // petgraph lists a node's neighbours newest first, so this lists them in the order of its inputs.
        for name in names_read(graph[reader]).into_iter().rev() {
            if let Some(&producer) = producers.get(name) {
                graph.add_edge(reader, producer, ());
            }
        }
    }
    Ok(graph)
}

/// Names the cycle that keeps `start` from being sorted. Every unsorted node reads another, so following them
/// comes back to one of them.
fn cycle(graph: &Dependencies<'_>, start: NodeIndex, is_sorted: &[bool]) -> LoadError {
    const MOST_SHOWN: usize = 8;
    let mut path = Vec::new();
    let mut seen = FxHashSet::default();
    let mut node = start;
    while seen.insert(node) {
        path.push(node);
        let unsorted = graph.neighbors(node).filter(|read| !is_sorted[read.index()]);
        node = unsorted.last().expect("an unsorted node reads an unsorted node");
    }
    let members = path.into_iter().skip_while(|&member| member != node);
    let mut names: Vec<_> = members
        .chain([node])
        .map(|member| graph[member].label())
        .collect();
    if names.len() > MOST_SHOWN {
        names.splice(MOST_SHOWN - 2..names.len() - 1, ["..."]);
    }
    LoadError::Invalid(format!("its nodes form a cycle: `{}`", names.join("` reads `")))
}
