//! The matrix product under every layer: its weight layout, its bounds checks and its blocking.
#![allow(unsafe_code)]

use std::ops::Range;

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
    /// Several products of this shape may be made in one call. The weights and the sums of each follow the one before.
    pub products: usize,
    /// From the rows of one product to those of the next.
    pub product_stride: usize,
}

impl<'a, A> Rows<'a, A> {
    /// One product, with rows of a single run.
    pub fn plain(values: &'a [A], count: usize, stride: usize, run_length: usize) -> Self {
        Self { values, count, stride, runs: 1, run_stride: 0, run_length, products: 1, product_stride: 0 }
    }

    /// The weights of one panel.
    pub(super) fn panel_length(&self) -> usize {
        self.runs * self.run_length * PANEL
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
    /// If it is set, this finds a term for each column of a product's weights at load. They must fit one tile.
    const STUDY: Option<Study<Self::Weight, Self::Sum>> = None;

    /// # Safety
    /// The processor has the instructions. Each of the `R` rows has `STEP` readable inputs, and each of the `P`
    /// panels `STEP * PANEL` readable weights.
    unsafe fn step<const R: usize, const P: usize>(
        sums: &mut [[Self::Sums; P]; R],
        inputs: [*const Self::Input; R],
        weights: [*const Self::Weight; P],
    );

    /// With a study: the term of each of `R` rows, from the one at `inputs` on.
    ///
    /// # Safety
    /// The processor has the instructions, and the rows exist. That holds for the next two functions too.
    #[inline(always)]
    unsafe fn row_terms<const R: usize, const P: usize>(
        _rows: &Rows<'_, Self::Input>,
        _inputs: *const Self::Input,
    ) -> [i32; 8] {
        [0; 8]
    }

    /// What the sums of a tile's panel of this number begin at. With a study, `terms` are those of its columns.
    #[inline(always)]
    unsafe fn begin<const P: usize>(_panel: usize, _terms: *const Self::Sum) -> Self::Sums {
        // SAFETY: sums are plain numbers.
        unsafe { std::mem::zeroed() }
    }

    /// What is stored of them.
    #[inline(always)]
    unsafe fn end<const P: usize>(_panel: usize, sums: Self::Sums, _row_term: &i32) -> Self::Sums {
        sums
    }

    /// The most panels in a tile, for a product of this many rows.
    #[inline(always)]
    fn panels_for(_rows: usize) -> usize {
        Self::PANELS
    }

    /// May ask the cache for the weights that come some way after those of a panel's step.
    #[inline(always)]
    fn prefetch(_step: *const Self::Weight) {}
}

/// The right side of a product. The panels of a tile lie side by side, a step of each in turn, since memory and the
/// caches are fastest when they are read as one stream.
pub(super) struct Weights<'a, W, S> {
    pub values: &'a [W],
    /// What a study found for each column.
    terms: &'a [S],
    /// The most panels in a tile.
    width: usize,
}

type Blocked<A, W, S> = unsafe fn(&Rows<'_, A>, &Weights<'_, W, S>, &mut [S]);
type Study<W, S> = fn(&[W], &mut [S]);

/// A product of inputs `A` and weights `W` into sums `S`. Integer sums are exact unless they pass 32 bits.
#[derive(Clone, Copy)]
pub struct Kernel<A, W, S> {
    group: usize,
    step: usize,
    /// As [`Inner::ROWS`] and [`Inner::SUMS`].
    tile: [usize; 2],
    /// As [`Weights::width`], and [`Inner::panels_for`].
    width: usize,
    width_for: fn(usize) -> usize,
    blocked: Blocked<A, W, S>,
    /// Like `blocked`, but it may leave out the second half of each panel.
    half: Blocked<A, W, S>,
    study: Option<Study<W, S>>,
}

/// See [`Kernel::panel`].
#[derive(Clone, Copy)]
pub struct PanelPlaces {
    start: usize,
    /// The panels of its tile.
    width: usize,
    step: usize,
    group: usize,
}

impl PanelPlaces {
    /// The place of the weight at this depth, in this column of the panel.
    #[inline(always)]
    pub fn of(self, depth: usize, column: usize) -> usize {
        let (within_step, within_group) = (depth & (self.step - 1), depth & (self.group - 1));
        let groups_before = (depth - within_step) * self.width + within_step - within_group;
        self.start + groups_before * PANEL + column * self.group + within_group
    }
}

impl<A, W, S> Kernel<A, W, S> {
    /// # Safety
    /// `blocked` is [`blocked`] for `I`, compiled for instructions that this processor has.
    pub(super) unsafe fn new<I: Inner<Input = A, Weight = W, Sum = S>>(blocked: Blocked<A, W, S>) -> Self {
        Self {
            group: I::GROUP,
            step: I::STEP,
            tile: [I::ROWS, I::SUMS],
            width: I::panels_for(usize::MAX),
            width_for: I::panels_for,
            blocked,
            half: blocked,
            study: I::STUDY,
        }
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

    /// The kernel for products of this many rows. Its weights may lie otherwise.
    pub fn for_rows(self, rows: usize) -> Self {
        Self { width: (self.width_for)(rows), ..self }
    }

    /// The run length that holds `length` values. The weights of the surplus must be zero.
    pub fn padded(&self, length: usize) -> usize {
        length.next_multiple_of(self.step)
    }

    /// How many successive weights of one column are stored side by side: 1, 2 or 4.
    pub(super) fn group(&self) -> usize {
        self.group
    }

    /// The rows whose sums fit in registers, in a product of this many panels.
    pub(super) fn tile_rows(&self, panels: usize) -> usize {
        let [rows, sums] = self.tile;
        (sums / panels.min(self.width)).clamp(1, rows)
    }

    /// Where the weights of one of a product's panels lie.
    pub fn panel(&self, [depth, panels]: [usize; 2], panel: usize) -> PanelPlaces {
        let (mut first, mut width) = (0, next_share(panels, self.width));
        while first + width <= panel {
            first += width;
            width = next_share(panels - first, self.width);
        }
        let step = self.step;
        PanelPlaces { start: (first * depth + (panel - first) * step) * PANEL, width, step, group: self.group }
    }

    /// Overwrites the start of `sums`, row by row, with the product of `rows` and whole panels of `weights`.
    ///
    /// # Panics
    /// If a size is zero, a slice is too short, or the kernel needs a [study](Kernel::study).
    pub fn multiply(&self, rows: &Rows<'_, A>, weights: &[W], sums: &mut [S]) {
        self.multiply_studied(rows, weights, &[], sums);
    }

    /// Writes what [`Kernel::multiply_studied`] needs to know of one product's weights, which have at most four panels:
    /// a term for each column. Most kernels need none.
    pub fn study(&self, weights: &[W], terms: &mut [S]) {
        self.study.iter().for_each(|study| study(weights, terms));
    }

    /// [`Kernel::multiply`] for any kernel.
    pub fn multiply_studied(&self, rows: &Rows<'_, A>, weights: &[W], terms: &[S], sums: &mut [S]) {
        self.check(rows, weights, sums);
        let has_terms = || terms.len() * rows.runs * rows.run_length == weights.len();
        assert!(self.study.is_none() || (has_terms() && terms.len() <= rows.products * 4 * PANEL));
        // SAFETY: `new` vouches for the instructions, and the assertions for every address.
        unsafe { (self.blocked)(rows, &Weights { values: weights, terms, width: self.width }, sums) }
    }

    fn check(&self, rows: &Rows<'_, A>, weights: &[W], sums: &[S]) {
        let wide = |size: usize| size as u128;
        assert!(rows.count > 0 && rows.runs > 0 && rows.products > 0 && rows.run_length > 0);
        assert!(rows.run_length & (self.step - 1) == 0);
        assert!(wide(rows.runs) * wide(rows.run_length) <= wide(weights.len() / PANEL / rows.products));
        let steps = [(rows.count, rows.stride), (rows.runs, rows.run_stride), (rows.products, rows.product_stride)];
        let last_run =
            steps.iter().fold(0, |sum, &(count, stride)| (wide(count - 1) * wide(stride)).saturating_add(sum));
        assert!(last_run.saturating_add(wide(rows.run_length)) <= wide(rows.values.len()));
        assert!(wide(rows.count) * wide(weights.len()) <= wide(sums.len()) * wide(rows.runs * rows.run_length));
    }
}

/// Covers the product with register tiles. Each instruction set inlines this into a function with its features.
///
/// # Safety
/// The processor has `I`'s instructions, and the assertions of [`Kernel::multiply_studied`] hold.
#[inline(always)]
pub(super) unsafe fn blocked<I: Inner>(
    rows: &Rows<'_, I::Input>,
    weights: &Weights<'_, I::Weight, I::Sum>,
    sums: &mut [I::Sum],
) {
    let Weights { values: weights, terms, width: widest } = *weights;
    let panel_length = rows.panel_length();
    let panels = weights.len() / (rows.products * panel_length);
    let mut panel = 0;
    while panel < panels {
        let width = next_share(panels - panel, widest);
        // SAFETY: these panels exist, so the caller's bounds cover them.
        unsafe {
            let (weights, sums) = (weights.as_ptr().add(panel * panel_length), sums.as_mut_ptr().add(panel * PANEL));
            let tiles = Tiles::<I> { rows, weights, terms: terms.as_ptr().wrapping_add(panel * PANEL), sums, panels };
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
struct Tiles<'a, I: Inner> {
    rows: &'a Rows<'a, I::Input>,
    weights: *const I::Weight,
    terms: *const I::Sum,
    sums: *mut I::Sum,
    /// The panels of the whole product, which give the length of a row of sums.
    panels: usize,
}

impl<I: Inner> Tiles<'_, I> {
    const fn height(panels: usize) -> usize {
        if I::SUMS / panels < I::ROWS { I::SUMS / panels } else { I::ROWS }
    }

    /// # Safety
    /// The processor has `I`'s instructions, and `P` panels lie behind the pointers.
    #[inline(always)]
    unsafe fn sum_all<const P: usize>(&self) {
        // Several tiles take one product at a time, so that all but the first find its weights in the first cache.
        let together = if self.rows.count > Self::height(P) { 1 } else { self.rows.products };
        let mut first = 0;
        while first < self.rows.products {
            let mut row = 0;
            while row < self.rows.count {
                let (height, products) = (next_share(self.rows.count - row, Self::height(P)), first..first + together);
                // SAFETY: each arm has `height` rows, which exist.
                unsafe {
                    match height {
                        8 if const { Self::height(P) >= 8 } => self.sum::<8, P>(row, products),
                        7 if const { Self::height(P) >= 7 } => self.sum::<7, P>(row, products),
                        6 if const { Self::height(P) >= 6 } => self.sum::<6, P>(row, products),
                        5 if const { Self::height(P) >= 5 } => self.sum::<5, P>(row, products),
                        4 if const { Self::height(P) >= 4 } => self.sum::<4, P>(row, products),
                        3 if const { Self::height(P) >= 3 } => self.sum::<3, P>(row, products),
                        2 if const { Self::height(P) >= 2 } => self.sum::<2, P>(row, products),
                        _ => self.sum::<1, P>(row, products),
                    }
                }
                row += height;
            }
            first += together;
        }
    }

    /// # Safety
    /// As for [`Tiles::sum_all`], and there are `R` rows from `first_row` on in these products.
    #[inline(always)]
    unsafe fn sum<const R: usize, const P: usize>(&self, first_row: usize, products: Range<usize>) {
        let Rows { values, count, stride, runs, run_stride, run_length, product_stride, .. } = *self.rows;
        let (panel_length, columns) = (self.rows.panel_length(), self.panels * PANEL);
        for product in products {
            // SAFETY: every offset stays within the tile's products, rows, runs and panels.
            unsafe {
                let first_input = values.as_ptr().add(product * product_stride + first_row * stride);
                let row_terms = I::row_terms::<R, P>(self.rows, first_input);
                let begin = |panel| I::begin::<P>(panel, self.terms.wrapping_add(product * columns + panel * PANEL));
                let mut sums = [std::array::from_fn::<_, P, _>(begin); R];
                let mut weights = self.weights.add(product * self.panels * panel_length);
                for run in 0..runs {
                    let mut inputs = first_input.add(run * run_stride);
                    for _ in 0..run_length / I::STEP {
                        let panels = std::array::from_fn(|panel| weights.add(panel * I::STEP * PANEL));
                        panels.into_iter().for_each(I::prefetch);
                        I::step(&mut sums, std::array::from_fn(|row| inputs.add(row * stride)), panels);
                        inputs = inputs.add(I::STEP);
                        weights = weights.add(P * I::STEP * PANEL);
                    }
                }
                for (row, sums) in sums.iter().enumerate() {
                    let target = self.sums.add((product * count + first_row + row) * columns).cast::<I::Sums>();
                    for (panel, &sums) in sums.iter().enumerate() {
                        target.add(panel).write_unaligned(I::end::<P>(panel, sums, &row_terms[row]));
                    }
                }
            }
        }
    }
}
