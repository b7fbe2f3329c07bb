//! Where a band's tiles lie. Its rows of tiles are laid end to end, with only the padding between them, if that takes
//! fewer tiles than starting each row afresh. A tile may then hold the end of one row and the start of the next.

use crate::kernels::ConvolutionShape;

#[derive(Clone, Copy)]
pub(super) struct TileGrid {
    /// The side of a tile's output.
    side: usize,
    /// Columns from the start of one row of tiles to that of the next.
    pub pitch: usize,
    width: usize,
}

impl TileGrid {
    pub fn new(shape: &ConvolutionShape, side: usize) -> Self {
        if shape.stride != [1, 1] {
            return Self { side, pitch: shape.output[1].next_multiple_of(side), width: shape.output[1] };
        }
        let (input, width, left) = (shape.input[1], shape.output[1], shape.padding[1]);
        let with_right_padding = (width + shape.kernel[1] - 1).saturating_sub(left);
        let joined = with_right_padding.max(input + left).max(width).max(side);
        Self { side, pitch: joined.min(width.next_multiple_of(side)), width }
    }

    pub fn is_joined(self) -> bool {
        !self.pitch.is_multiple_of(self.side)
    }

    /// The tiles that cover a band of this many rows.
    pub fn tiles(self, rows: usize) -> usize {
        ((rows.div_ceil(self.side) - 1) * self.pitch + self.width).div_ceil(self.side)
    }

    /// How many of those tiles, which are the first, have a pixel in their last row.
    pub fn tall_tiles(self, rows: usize) -> usize {
        (rows / self.side * self.pitch).div_ceil(self.side).min(self.tiles(rows))
    }

    /// The row and column of a tile's first output.
    pub fn corner(self, tile: usize) -> [usize; 2] {
        [tile * self.side / self.pitch * self.side, tile * self.side % self.pitch]
    }

    /// The output pixels along the first row of the tiles from a corner on, with `None` for those that the image lacks.
    pub fn pixels(self, row: usize, column: usize) -> impl Iterator<Item = Option<[usize; 2]>> {
        let next = move |&[row, column]: &[usize; 2]| {
            Some(if column + 1 < self.pitch { [row, column + 1] } else { [row + self.side, 0] })
        };
        std::iter::successors(Some([row, column]), next).map(move |pixel| (pixel[1] < self.width).then_some(pixel))
    }
}
