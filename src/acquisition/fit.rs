//! The shape that suits a protocol, from one of its scans.

use super::Sampling;
use crate::{
    Complex32, FrameShape,
    numeric::{lanes, memory::Memory},
};

impl FrameShape {
    /// The same shape, with `measured` and `shortened` as this k-space has them. Call it on one scan of a protocol
    /// before loading. It allocates. K-space of another size, or that is empty or not finite, changes nothing,
    /// and nor does any off the grid.
    pub fn fitted_to(mut self, kspace: &[Complex32]) -> Self {
        let peak = lanes::peak(kspace);
        if self.broken_rule().is_some()
            || self.trajectory.is_some()
            || kspace.len() != self.samples()
            || !peak.is_normal()
        {
            return self;
        }
        let mut memory = Memory::reserving();
        let mut sampling = Sampling::new(self.encoded, &mut memory);
        if memory.is_real() {
            let pixels = self.encoded[1] * self.encoded[2];
            let plane_of =
                |channel: usize, plane: usize| &kspace[(plane * self.channels + channel) * pixels..][..pixels];
            // A power of two scales exactly, so that the engine finds the same lines empty.
            sampling.weigh_lines(self.channels, plane_of, (-peak.log2().floor()).exp2());
            self.measured = [0, 1, 2].map(|axis| sampling.block(axis));
            self.shortened = sampling.gaps(&self.measured);
            // The engine empties a faint line, and needs its filler for that.
            for [_, axis, _] in sampling.faint_lines(self.encoded.map(|side| side / 2)) {
                (self.shortened[0], self.shortened[axis]) = (self.encoded[0] > 1, true);
            }
        }
        self
    }
}
