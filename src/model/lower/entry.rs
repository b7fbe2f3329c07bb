//! Where a program starts within a graph, and the operators of our own that stand for groups of the file's nodes.

use std::borrow::Cow;

use tract_onnx::pb::NodeProto;

use crate::{
    Matrix,
    model::{
        manifest::Turning,
        onnx::{Onnx, needed_nodes, new_node},
    },
};

/// The domain of our own operators. A file cannot reach them, since its nodes of this domain are dropped.
pub(super) const OWN_DOMAIN: &str = "automap-gate";
pub(super) const LOCAL_PHASE: &str = "LocalPhase";
const TURN: &str = "Turn";
pub(super) const TURN_BACK: &str = "TurnBack";

/// A tensor of shape (1, channels, rows, columns) from which a program starts. It is stored with its channels last.
#[derive(Clone, Copy)]
pub(crate) struct EntryPoint<'a> {
    pub tensor: &'a str,
    pub channels: usize,
    pub matrix: Matrix,
    /// The tensors behind it that operators of our own make, in place of the file's nodes.
    pub turning: Option<&'a Turning>,
}

impl EntryPoint<'_> {
    pub fn shape(&self) -> Vec<usize> {
        vec![1, self.channels, self.matrix.rows, self.matrix.columns]
    }

    /// Our own node for this tensor, if there is one. Import checks that it gives what the file's nodes give.
    fn own_node(&self, tensor: &str) -> Option<NodeProto> {
        let Turning { phase, turned, turned_noise, noise } = self.turning?;
        let node = match tensor {
            _ if tensor == phase => new_node(LOCAL_PHASE, &[self.tensor], tensor),
            _ if tensor == turned => new_node(TURN_BACK, &[self.tensor, phase], tensor),
            _ if tensor == noise => new_node(TURN, &[turned_noise, phase], tensor),
            _ => return None,
        };
        Some(NodeProto { domain: OWN_DOMAIN.into(), ..node })
    }
}

/// The nodes that lead to `outputs` from `entry`, or else from the graph's input.
pub(crate) fn nodes_between<'a>(
    onnx: &'a Onnx,
    entry: Option<EntryPoint<'_>>,
    outputs: &[String],
) -> Vec<Cow<'a, NodeProto>> {
    let in_program = |node: &'a NodeProto| match entry.zip(node.output.first()) {
        _ if node.domain == OWN_DOMAIN => None,
        Some((entry, output)) if output == entry.tensor => None,
        Some((entry, output)) => Some(entry.own_node(output).map_or(Cow::Borrowed(node), Cow::Owned)),
        None => Some(Cow::Borrowed(node)),
    };
    needed_nodes(onnx.graph.node.iter().filter_map(in_program).collect(), outputs.iter().map(String::as_str))
}
