//! Runs matmuls that share their left operand as one, such as those that give queries, keys and values.

use rustc_hash::{FxHashMap, FxHashSet};

use super::rewriter::{Built, Operands, Rewriter};
use crate::fuse::FusionOptions;
use crate::graph::{BinaryOp, Graph, MapOp, Node, Operand, Primitive, ValueId};
use crate::tensor::{DType, Scalar, View};

/// Matmuls of one operand by several weights, with the maps after them that can be merged too.
struct Group<'a> {
    matmuls: Vec<&'a Node>,
    /// For each matmul, the addition of its bias, if it has one.
    biases: Vec<Option<&'a Node>>,
    /// For each matmul, the cast to a half type that follows. It is empty unless all have one.
    casts: Vec<&'a Node>,
}

/// Whether there may be anything for [`merge_matmuls`] to do. It is quick.
pub fn has_shared_matmul_input(graph: &Graph) -> bool {
    let mut inputs = FxHashSet::default();
    let mut matmuls = graph.nodes.iter().filter(|node| is_layer(graph, node));
    matmuls.any(|node| !inputs.insert(node.operands[0].value))
}

/// Whether a node multiplies a matrix of floats by a weight.
fn is_layer(graph: &Graph, node: &Node) -> bool {
    matches!(node.primitive, Primitive::MatMul | Primitive::QuantizedMatMul(_))
        && node.operands[0].rank() == 2
        && graph[node.result()].dtype == DType::F32
        && node.operands[1..]
            .iter()
            .all(|operand| graph[operand.value].constant().is_some())
}

/// Merges each set of at least `fewest` matmuls. Their weights are copied side by side, which takes memory.
pub fn merge_matmuls(graph: &Graph, fewest: usize, options: FusionOptions<'_>) -> Option<Graph> {
    let groups = find_groups(graph, fewest, options);
    if groups.is_empty() {
        return None;
    }
    let by_first: FxHashMap<ValueId, &Group<'_>> = groups
        .iter()
        .map(|group| (group.matmuls[0].result(), group))
        .collect();
    let mut merged = FxHashMap::default();
    let rewritten = Rewriter::run(graph, |rewriter, node| {
        let Some(result) = node.results.first() else {
            return Ok(None);
        };
        if let Some(group) = by_first.get(result) {
            group.add(rewriter, &mut merged)?;
        }
        Ok(merged.remove(result))
    });
    rewritten.ok()
}

fn find_groups<'a>(graph: &'a Graph, fewest: usize, options: FusionOptions<'_>) -> Vec<Group<'a>> {
    let mut sets: FxHashMap<_, Vec<&Node>> = FxHashMap::default();
    let mut readers: FxHashMap<ValueId, &Node> = FxHashMap::default();
    for node in &graph.nodes {
        readers.extend(node.operands.iter().map(|operand| (operand.value, node)));
        if is_layer(graph, node) {
            let types: Vec<_> = node.operands.iter().map(|operand| operand.dtype).collect();
            sets.entry((
                &node.primitive,
                &node.operands[0],
                types,
                options.class(node.source),
            ))
            .or_default()
            .push(node);
        }
    }
    let reads = graph.read_counts();
    let only_reader = |node: &Node| {
        let result = node.result();
        let reader = *readers.get(&result).filter(|_| reads[result.index()] == 1)?;
        let is_whole =
            |operand: &Operand| operand.value == result && operand.view.is_whole(graph[result].len());
        reader.operands.iter().any(is_whole).then_some(reader)
    };
    let mut groups = Vec::new();
    for matmuls in sets
        .into_values()
        .filter(|matmuls| matmuls.len() >= fewest.max(2))
    {
        let biases: Vec<_> = matmuls
            .iter()
            .map(|matmul| only_reader(matmul).filter(|add| bias_of(graph, matmul, add).is_some()))
            .collect();
        let lasts = matmuls
            .iter()
            .zip(&biases)
            .map(|(&matmul, bias)| bias.unwrap_or(matmul));
        let half = matmuls[0].operands[0].dtype;
        let is_rounding = |cast: &&Node| {
            cast.primitive == Primitive::Map(MapOp::Cast) && graph[cast.result()].dtype == half
        };
        let casts = lasts
            .map(|last| only_reader(last).filter(is_rounding))
            .collect::<Option<_>>();
        groups.push(Group {
            matmuls,
            biases,
            casts: casts.unwrap_or_default(),
        });
    }
    groups
}

/// The constant row that `add` adds to each row of a matmul's result.
fn bias_of(graph: &Graph, matmul: &Node, add: &Node) -> Option<Operand> {
    let bias = add
        .operands
        .iter()
        .find(|operand| graph[operand.value].constant().is_some())?;
    let rows = bias.view.reshaped(&graph[matmul.result()].shape)?;
    let is_row = add.primitive == Primitive::Map(MapOp::Binary(BinaryOp::Add))
        && (rows.shape[0] == 1 || rows.strides[0] == 0);
    is_row.then(|| bias.with_view(View::from_axes(rows.offset, rows.axes().skip(1))))
}

impl Group<'_> {
    /// Adds the merged work, and records the columns of it that stand for each old result.
    fn add(&self, rewriter: &mut Rewriter<'_>, merged: &mut FxHashMap<ValueId, Operand>) -> Built<()> {
        let (old, first) = (rewriter.old, self.matmuls[0]);
        let widths: Vec<usize> = self
            .matmuls
            .iter()
            .map(|matmul| old[matmul.result()].shape[1])
            .collect();
        let mut operands = Operands::from_elem(rewriter.read(&first.operands[0])?, 1);
        let column_axis = usize::from(first.primitive == Primitive::MatMul);
        for position in 1..first.operands.len() {
            let parts: Vec<_> = self
                .matmuls
                .iter()
                .map(|matmul| rewriter.read(&matmul.operands[position]))
                .collect::<Built<_>>()?;
            operands.push(rewriter.new.concat(&parts, column_axis)?);
        }
        let shape = [operands[0].shape()[0], widths.iter().sum()];
        let mut whole = rewriter
            .new
            .add_node(first.primitive.clone(), operands, DType::F32, &shape);
        let mut record = |whole: &Operand, nodes: &mut dyn Iterator<Item = Option<&Node>>| {
            let mut start = 0;
            for (node, &width) in nodes.zip(&widths) {
                let columns = whole.with_view(whole.view.sliced(1, start, width, 1));
                merged.extend(node.map(|node| (node.result(), columns)));
                start += width;
            }
        };
        if self.biases.iter().any(Option::is_some) {
            let mut rows = Vec::new();
            for ((matmul, add), &width) in self.matmuls.iter().zip(&self.biases).zip(&widths) {
                rows.push(match add.and_then(|add| bias_of(old, matmul, add)) {
                    Some(bias) => rewriter.read(&bias)?,
                    None => rewriter.new.filled(Scalar::of(-0.0f32), &[width])?,
                });
            }
            let bias = rewriter.new.concat(&rows, 0)?;
            whole = rewriter.new.binary(BinaryOp::Add, &whole, &bias)?;
        }
        // A matmul that has a bias is read by nothing else, so its own entry is never used.
        record(&whole, &mut self.matmuls.iter().copied().map(Some));
        record(&whole, &mut self.biases.iter().copied());
        if let Some(cast) = self.casts.first() {
            let rounded = rewriter.new.convert(&whole, old[cast.result()].dtype)?;
            record(&rounded, &mut self.casts.iter().copied().map(Some));
        }
        Ok(())
    }
}
