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
    /// The values of a run, which must be a length that [`Kernel::padded`] gives.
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
    /// How many successive weights of one column are stored side by side.
    const GROUP: usize;
    /// The inputs that one step takes from each row.
    const STEP: usize;
    /// The tile whose sums fit in registers: at most 8 rows by 4 panels.
    const ROWS: usize;
    const PANELS: usize;
    /// The limit on a tile's rows times its panels, which the number of registers sets.
    const SUMS: usize = Self::ROWS * Self::PANELS;

    /// # Safety
    /// The processor has the instructions. Each of the `R` rows has `STEP` readable inputs, and each of the `P`
    /// panels `STEP * PANEL` readable weights.
    unsafe fn step<const R: usize, const P: usize>(
        sums: &mut [[Self::Sums; P]; R],
        inputs: [*const Self::Input; R],
        weights: [*const Self::Weight; P],
    );

    /// The most panels in a tile, for a product of this many rows.
    #[inline(always)]
    fn panels_for(_rows: usize) -> usize {
        Self::PANELS
    }

    /// May ask the cache for weights that will be needed soon. `next` is where the next tile will read in the same
    /// step, and may lie past the end of the weights.
    #[inline(always)]
    fn prefetch(_next: *const Self::Weight) {}
}

type Blocked<A, W, S> = unsafe fn(&Rows<'_, A>, &[W], &mut [S]);

/// A product of inputs `A` and weights `W` into sums `S`. Integer sums are exact unless they pass 32 bits.
#[derive(Clone, Copy)]
pub struct Kernel<A, W, S> {
    group: usize,
    step: usize,
    blocked: Blocked<A, W, S>,
    /// Like `blocked`, but it may leave out the second half of each panel.
    half: Blocked<A, W, S>,
    pub(super) shortcut: Option<Shortcut<A, W, S>>,
}

/// A faster product that needs one term for each column of weights, which `study` works out at load. Its functions
/// use the kernel's instructions.
#[derive(Clone, Copy)]
pub(super) struct Shortcut<A, W, S> {
    pub study: fn(&[W], &mut [S]),
    #[expect(clippy::type_complexity, reason = "`Blocked`, with the terms")]
    pub blocked: unsafe fn(&Rows<'_, A>, &[W], &[S], &mut [S]),
}

impl<A, W, S> Kernel<A, W, S> {
    /// # Safety
    /// `blocked` is [`blocked`] for `I`, compiled for instructions that this processor has.
    pub(super) unsafe fn new<I: Inner<Input = A, Weight = W, Sum = S>>(blocked: Blocked<A, W, S>) -> Self {
        Self { group: I::GROUP, step: I::STEP, blocked, half: blocked, shortcut: None }
    }

    /// # Safety
    /// As for [`Kernel::new`], except that `half` need not write the second half of a panel's sums.
    #[cfg(target_arch = "x86_64")]
    pub(super) unsafe fn with_half(self, half: Blocked<A, W, S>) -> Self {
        Self { half, ..self }
    }

    /// The kernel for a layer of this many filters. With half a panel or fewer, the spare sums may be left as they are.
    pub fn for_filters(self, filters: usize) -> Self {
        Self { blocked: if filters <= PANEL / 2 { self.half } else { self.blocked }, ..self }
    }

    /// The run length that holds `length` values. The weights of the surplus must be zero.
    pub fn padded(&self, length: usize) -> usize {
        length.next_multiple_of(self.step)
    }

    /// How many successive weights of one column are stored side by side: 1, 2 or 4.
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
        self.check(rows, weights, sums);
        // SAFETY: `new` vouches for the instructions, and `check` for every address.
        unsafe { (self.blocked)(rows, weights, sums) }
    }

    /// Finds what [`Kernel::multiply_studied`] needs to know of whole panels of weights: one term a column.
    pub fn study(&self, weights: &[W], terms: &mut [S]) {
        self.shortcut.iter().for_each(|shortcut| (shortcut.study)(weights, terms));
    }

    /// [`Kernel::multiply`], faster on some processors. If the factors are words, any input plus any weight must also
    /// fit 16 bits.
    pub fn multiply_studied(&self, rows: &Rows<'_, A>, weights: &[W], terms: &[S], sums: &mut [S]) {
        let Some(shortcut) = &self.shortcut else { return self.multiply(rows, weights, sums) };
        self.check(rows, weights, sums);
        // SAFETY: as in `multiply`.
        unsafe { (shortcut.blocked)(rows, weights, terms, sums) }
    }

    fn check(&self, rows: &Rows<'_, A>, weights: &[W], sums: &[S]) {
        let wide = |size: usize| size as u128;
        assert!(rows.count > 0 && rows.runs > 0 && rows.run_length > 0 && rows.run_length & (self.step - 1) == 0);
        assert!(wide(rows.runs) * wide(rows.run_length) <= wide(weights.len() / PANEL));
        let last_run = wide(rows.count - 1) * wide(rows.stride) + wide(rows.runs - 1) * wide(rows.run_stride);
        assert!(last_run + wide(rows.run_length) <= wide(rows.values.len()));
        assert!(wide(rows.count) * wide(weights.len()) <= wide(sums.len()) * wide(rows.runs * rows.run_length));
    }
}

/// Covers the product with register tiles. Each instruction set inlines this into a function with its features.
///
/// # Safety
/// The processor has `I`'s instructions, and the assertions of [`Kernel::check`] hold.
#[inline(always)]
pub(super) unsafe fn blocked<I: Inner>(rows: &Rows<'_, I::Input>, weights: &[I::Weight], sums: &mut [I::Sum]) {
    // SAFETY: passed on from the caller, and `Sums` are plain numbers.
    unsafe { blocked_from::<I>(rows, weights, sums, |_, _| std::mem::zeroed()) }
}

/// [`blocked`], with sums that do not begin at zero. `start` gives their first values for a row, and for a panel
/// counted from the first of its tile.
///
/// # Safety
/// As for [`blocked`].
#[inline(always)]
pub(super) unsafe fn blocked_from<I: Inner>(
    rows: &Rows<'_, I::Input>,
    weights: &[I::Weight],
    sums: &mut [I::Sum],
    start: impl Fn(usize, usize) -> I::Sums,
) {
    let panel_length = rows.runs * rows.run_length * PANEL;
    let panels = weights.len() / panel_length;
    let mut panel = 0;
    while panel < panels {
        let width = next_share(panels - panel, I::panels_for(rows.count));
        // SAFETY: these panels exist, so the caller's bounds cover them.
        unsafe {
            let (weights, sums) = (weights.as_ptr().add(panel * panel_length), sums.as_mut_ptr().add(panel * PANEL));
            let tiles = Tiles::<I, _> { rows, weights, sums, panels, start: &start };
            match width {
                4 if const { I::PANELS >= 4 } => tiles.sum_all::<4>(),
                3 if const { I::PANELS >= 3 } => tiles.sum_all::<3>(),
                2 if const { I::PANELS >= 2 } => tiles.sum_all::<2>(),
                _ => tiles.sum_all::<1>(),
            }
        }
        panel += width;
    }
}

/// How many of the rows or panels that are left go into the next tile. The last two tiles share evenly, since a tile
/// with very few sums leaves the processor waiting for each of them.
#[inline(always)]
fn next_share(left: usize, most: usize) -> usize {
    if left > most && left < 2 * most { left.div_ceil(2) } else { left.min(most) }
}

/// The tiles that share a few panels of weights.
struct Tiles<'a, I: Inner, F> {
    rows: &'a Rows<'a, I::Input>,
    weights: *const I::Weight,
    sums: *mut I::Sum,
    /// The panels of the whole product, which give the length of a row of sums.
    panels: usize,
    start: &'a F,
}

impl<I: Inner, F: Fn(usize, usize) -> I::Sums> Tiles<'_, I, F> {
    const fn height(panels: usize) -> usize {
        if I::SUMS / panels < I::ROWS { I::SUMS / panels } else { I::ROWS }
    }

    /// # Safety
    /// The processor has `I`'s instructions, and `P` panels lie behind the pointers.
    #[inline(always)]
    unsafe fn sum_all<const P: usize>(&self) {
        let mut row = 0;
        while row < self.rows.count {
            let height = next_share(self.rows.count - row, Self::height(P));
            // SAFETY: each arm has `height` rows, which exist.
            unsafe {
                match height {
                    8 if const { Self::height(P) >= 8 } => self.sum::<8, P>(row),
                    7 if const { Self::height(P) >= 7 } => self.sum::<7, P>(row),
                    6 if const { Self::height(P) >= 6 } => self.sum::<6, P>(row),
                    5 if const { Self::height(P) >= 5 } => self.sum::<5, P>(row),
                    4 if const { Self::height(P) >= 4 } => self.sum::<4, P>(row),
                    3 if const { Self::height(P) >= 3 } => self.sum::<3, P>(row),
                    2 if const { Self::height(P) >= 2 } => self.sum::<2, P>(row),
                    _ => self.sum::<1, P>(row),
                }
            }
            row += height;
        }
    }

    /// # Safety
    /// As for [`Tiles::sum_all`], and there are `R` rows from `first_row` on.
    #[inline(always)]
    unsafe fn sum<const R: usize, const P: usize>(&self, first_row: usize) {
        let Rows { values, stride, runs, run_stride, run_length, .. } = *self.rows;
        let panel_length = runs * run_length * PANEL;
        // SAFETY: `Sums` are plain numbers, and every offset stays within the tile's rows, runs and panels.
        unsafe {
            let mut sums = [[std::mem::zeroed::<I::Sums>(); P]; R];
            for (row, sums) in sums.iter_mut().enumerate() {
                for (panel, sums) in sums.iter_mut().enumerate() {
                    *sums = (self.start)(first_row + row, panel);
                }
            }
            let mut weights = self.weights;
            for run in 0..runs {
                let mut inputs = values.as_ptr().add(first_row * stride + run * run_stride);
                for _ in 0..run_length / I::STEP {
                    (P..2 * P).for_each(|panel| I::prefetch(weights.wrapping_add(panel * panel_length)));
                    I::step(
                        &mut sums,
                        std::array::from_fn(|row| inputs.add(row * stride)),
                        std::array::from_fn(|panel| weights.add(panel * panel_length)),
                    );
                    inputs = inputs.add(I::STEP);
                    weights = weights.add(I::STEP * PANEL);
                }
            }
            for (row, sums) in sums.into_iter().enumerate() {
                self.sums.add((first_row + row) * self.panels * PANEL).cast::<[I::Sums; P]>().write_unaligned(sums);
            }
        }
    }
}
