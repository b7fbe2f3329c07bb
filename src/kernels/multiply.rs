//! The matrix product under every layer: its weight layout, its bounds checks and its blocking.
#![allow(unsafe_code)]

/// Output columns that are packed, and summed in registers, side by side.
pub const PANEL: usize = 16;

/// The left side of a product. A row is `runs` separate runs of values, so a convolution's window needs no copy.
#[derive(Clone, Copy)]
pub struct Rows<'a, A> {
    /// Starts with the first row's first run.
    pub values: &'a [A],
    /// The number of rows.
    pub count: usize,
    /// From one row to the next.
    pub stride: usize,
    /// The runs of a row.
    pub runs: usize,
    /// From one run to the next.
    pub run_stride: usize,
    /// The values of a run: a result of [`Kernel::padded`].
    pub run_length: usize,
}

impl<'a, A> Rows<'a, A> {
    /// Rows of a single run.
    pub fn plain(values: &'a [A], count: usize, stride: usize, run_length: usize) -> Self {
        Self { values, count, stride, runs: 1, run_stride: 0, run_length }
    }
}

/// What differs between instruction sets: one step of the innermost loop.
pub(super) trait Inner {
    type Input;
    type Weight;
    type Sum;
    /// Laid out as `[Self::Sum; PANEL]`.
    type Sums: Copy;
    /// Successive weights of one column that lie together.
    const GROUP: usize;
    /// The depth that one step covers.
    const STEP: usize;
    /// The tile whose sums fit in registers: at most 8 rows by 2 panels.
    const ROWS: usize;
    const PANELS: usize;

    /// # Safety
    /// The processor has the instructions. Each of the `R` rows has `STEP` readable inputs, and each of the `P`
    /// panels `STEP * PANEL` readable weights.
    unsafe fn step<const R: usize, const P: usize>(
        sums: &mut [[Self::Sums; P]; R],
        inputs: [*const Self::Input; R],
        weights: [*const Self::Weight; P],
    );
}

type Blocked<A, W, S> = unsafe fn(&Rows<'_, A>, &[W], &mut [S]);

/// A product of inputs `A` and weights `W` into sums `S`. Integer sums are exact unless they pass 32 bits.
#[derive(Clone, Copy)]
pub struct Kernel<A, W, S> {
    group: usize,
    step: usize,
    blocked: Blocked<A, W, S>,
}

impl<A, W, S> Kernel<A, W, S> {
    /// # Safety
    /// `blocked` is [`blocked`] for `I`, compiled for instructions that this processor has.
    pub(super) unsafe fn new<I: Inner<Input = A, Weight = W, Sum = S>>(blocked: Blocked<A, W, S>) -> Self {
        Self { group: I::GROUP, step: I::STEP, blocked }
    }

    /// The run length that holds `length` values. The weights of the surplus must be zero.
    pub fn padded(&self, length: usize) -> usize {
        length.next_multiple_of(self.step)
    }

    /// Successive weights of one column that lie together: 1, 2 or 4.
    pub(super) fn group(&self) -> usize {
        self.group
    }

    /// Where a weight lies among panels that are each `panel_depth` deep.
    #[inline(always)]
    pub fn position(&self, panel_depth: usize, depth: usize, column: usize) -> usize {
        let within_group = depth & (self.group - 1);
        (column / PANEL * panel_depth + depth - within_group) * PANEL + column % PANEL * self.group + within_group
    }

    /// Overwrites the start of `sums`, row by row, with the product of `rows` and whole panels of `weights`.
    ///
    /// # Panics
    /// If a size is zero or a slice is too short.
    pub fn multiply(&self, rows: &Rows<'_, A>, weights: &[W], sums: &mut [S]) {
        let wide = |size: usize| size as u128;
        assert!(rows.count > 0 && rows.runs > 0 && rows.run_length > 0 && rows.run_length & (self.step - 1) == 0);
        assert!(wide(rows.runs) * wide(rows.run_length) <= wide(weights.len() / PANEL));
        let last_run = wide(rows.count - 1) * wide(rows.stride) + wide(rows.runs - 1) * wide(rows.run_stride);
        assert!(last_run + wide(rows.run_length) <= wide(rows.values.len()));
        assert!(wide(rows.count) * wide(weights.len()) <= wide(sums.len()) * wide(rows.runs * rows.run_length));
        // SAFETY: `new` vouches for the instructions, and the assertions for every address.
        unsafe { (self.blocked)(rows, weights, sums) }
    }
}

/// Covers the product with register tiles. Each instruction set inlines this into a function with its features.
///
/// # Safety
/// The processor has `I`'s instructions, and the assertions of [`Kernel::multiply`] hold.
#[inline(always)]
pub(super) unsafe fn blocked<I: Inner>(rows: &Rows<'_, I::Input>, weights: &[I::Weight], sums: &mut [I::Sum]) {
    let panel_length = rows.runs * rows.run_length * PANEL;
    let panels = weights.len() / panel_length;
    let mut panel = 0;
    while panel < panels {
        let pair = I::PANELS == 2 && panel + 1 < panels;
        let mut row = 0;
        while row < rows.count {
            let left = rows.count - row;
            // Two middling tiles keep more sums in flight than a full one and a sliver.
            let height = if left > I::ROWS && left < 2 * I::ROWS { left.div_ceil(2) } else { left.min(I::ROWS) };
            // SAFETY: the tile's rows and panels exist, so the caller's bounds cover it.
            unsafe {
                let tile = Tile::<I> {
                    rows,
                    inputs: rows.values.as_ptr().add(row * rows.stride),
                    weights: weights.as_ptr().add(panel * panel_length),
                    sums: sums.as_mut_ptr().add((row * panels + panel) * PANEL),
                    panels,
                };
                if pair { tile.of_height::<2>(height) } else { tile.of_height::<1>(height) }
            }
            row += height;
        }
        panel += if pair { 2 } else { 1 };
    }
}

struct Tile<'a, I: Inner> {
    rows: &'a Rows<'a, I::Input>,
    inputs: *const I::Input,
    weights: *const I::Weight,
    sums: *mut I::Sum,
    panels: usize,
}

impl<I: Inner> Tile<'_, I> {
    /// # Safety
    /// As for [`Tile::sum`], with `height` rows, from 1 to `I::ROWS`.
    #[inline(always)]
    unsafe fn of_height<const P: usize>(&self, height: usize) {
        // SAFETY: each arm has `height` rows.
        unsafe {
            match height {
                8 if const { I::ROWS >= 8 } => self.sum::<8, P>(),
                7 if const { I::ROWS >= 7 } => self.sum::<7, P>(),
                6 if const { I::ROWS >= 6 } => self.sum::<6, P>(),
                5 if const { I::ROWS >= 5 } => self.sum::<5, P>(),
                4 if const { I::ROWS >= 4 } => self.sum::<4, P>(),
                3 if const { I::ROWS >= 3 } => self.sum::<3, P>(),
                2 if const { I::ROWS >= 2 } => self.sum::<2, P>(),
                _ => self.sum::<1, P>(),
            }
        }
    }

    /// # Safety
    /// The processor has `I`'s instructions, and `R` rows and `P` panels lie behind the pointers.
    #[inline(always)]
    unsafe fn sum<const R: usize, const P: usize>(&self) {
        let Rows { stride, runs, run_stride, run_length, .. } = *self.rows;
        // SAFETY: `Sums` are plain numbers, and every offset stays within the tile's rows, runs and panels.
        unsafe {
            let mut sums = [[std::mem::zeroed::<I::Sums>(); P]; R];
            let mut weights = self.weights;
            for run in 0..runs {
                let mut inputs = self.inputs.add(run * run_stride);
                for _ in 0..run_length / I::STEP {
                    I::step(
                        &mut sums,
                        std::array::from_fn(|row| inputs.add(row * stride)),
                        std::array::from_fn(|panel| weights.add(panel * runs * run_length * PANEL)),
                    );
                    inputs = inputs.add(I::STEP);
                    weights = weights.add(I::STEP * PANEL);
                }
            }
            for (row, sums) in sums.into_iter().enumerate() {
                self.sums.add(row * self.panels * PANEL).cast::<[I::Sums; P]>().write_unaligned(sums);
            }
        }
    }
}
