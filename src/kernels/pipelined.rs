//! The 16-bit and float products on AVX2, in assembly, since they take most of a slice's time.
//!
//! A 16-bit product is added to its sum one step after it is made, when it is long ready. That keeps the vector pipes
//! an eighth busier than the compiler's loop does, and the compiler undoes any attempt to write this order in Rust.
//! For floats, the registers of those waiting products hold a second set of sums, which hides the latency of the first.
#![allow(unsafe_code)]

use std::arch::asm;

use super::{PANEL, Rows};

/// The bytes that one turn of the loop takes from each row: four steps of 32 bits.
const TURN_BYTES: usize = 16;
/// The rows of a tile. They take 6 registers of sums, 6 of waiting products and 2 of weights.
const ROWS: usize = 3;
/// So low a tile reads its panel of weights often, which must therefore stay in the first cache.
const MOST_PANEL_BYTES: usize = 16 << 10;

pub(super) fn suits<A>(rows: &Rows<'_, A>) -> bool {
    let run_bytes = rows.run_length * size_of::<A>();
    run_bytes.is_multiple_of(TURN_BYTES) && rows.runs * run_bytes * PANEL <= MOST_PANEL_BYTES
}

/// Only the first `HALVES` halves of each panel are summed.
///
/// # Safety
/// As for [`blocked`](super::multiply::blocked) on AVX2, and the rows must [suit](suits). `A` and `S` are `i16` and
/// `i32`, or both `f32`.
#[target_feature(enable = "avx2,fma")]
pub(super) unsafe fn multiply<A, S, const HALVES: usize>(rows: &Rows<'_, A>, weights: &[A], sums: &mut [S]) {
    let (panel_length, panels) = (rows.panel_length(), weights.len() / (rows.products * rows.panel_length()));
    let (whole, rest, columns) = (rows.count / ROWS, rows.count % ROWS, panels * PANEL);
    let places = (0..rows.products).flat_map(|product| (0..panels).map(move |index| (product, index)));
    for ((product, index), panel) in places.zip(weights.chunks_exact(panel_length)) {
        let inputs = rows.values.as_ptr().wrapping_add(product * rows.product_stride);
        let sums = sums.as_mut_ptr().wrapping_add(product * rows.count * columns + index * PANEL);
        let last = (inputs.wrapping_add(whole * ROWS * rows.stride), sums.wrapping_add(whole * ROWS * columns));
        // SAFETY: the tiles cover exactly the rows and panels that the caller vouches for.
        unsafe {
            if whole > 0 {
                tiles::<A, S, ROWS, HALVES>(rows, whole, (inputs, sums), panel, columns);
            }
            match rest {
                1 => tiles::<A, S, 1, HALVES>(rows, 1, last, panel, columns),
                2 => tiles::<A, S, 2, HALVES>(rows, 1, last, panel, columns),
                _ => {}
            }
        }
    }
}

/// Repeats instructions for each row of the tile, with these names:
///
/// | Name | In the first row | Stands for |
/// |---|---|---|
/// | `ymm\sum`, `ymm1\sum` | `ymm0`, `ymm10` | the sums of the two halves of the panel |
/// | `ymm\waiting`, `ymm1\waiting` | `ymm3`, `ymm13` | their waiting products |
/// | `\source`, `\target` | `{inputs}`, `{sums}` | the addresses of the row's inputs and sums |
macro_rules! each_row {
    (@ $row:literal, $waiting:literal, $source:literal, $target:literal, $($line:expr),*) => {
        concat!(
            ".if {rows} > ", $row, "\n.irp sum, ", $row, "\n.irp waiting, ", $waiting, "\n",
            ".irp source, \"", $source, "\"\n.irp target, \"", $target, "\"\n",
            $($line, "\n",)*
            ".endr\n.endr\n.endr\n.endr\n.endif\n",
        )
    };
    ($($line:expr),*) => {
        concat!(
            each_row!(@ 0, 3, "{inputs}", "{sums}", $($line),*),
            each_row!(@ 1, 4, "{inputs} + {stride}", "{sums} + {sums_stride}", $($line),*),
            each_row!(@ 2, 5, "{inputs} + 2 * {stride}", "{sums} + 2 * {sums_stride}", $($line),*),
        )
    };
}

/// An instruction for the second half of the panel.
macro_rules! second_half {
    ($line:expr) => {
        concat!(".if {halves} > 1\n", $line, "\n.endif")
    };
}

/// Adds a row's waiting products to its sums.
macro_rules! add_waiting {
    ($add:literal) => {
        concat!(
            $add,
            r" ymm\sum, ymm\sum, ymm\waiting",
            "\n",
            second_half!(concat!($add, r" ymm1\sum, ymm1\sum, ymm1\waiting"))
        )
    };
}

/// Multiplies a row's inputs of this step by the weights, into the pair of registers named `$pair`.
macro_rules! multiply_into {
    ($multiply:literal, $pair:literal) => {
        concat!(
            r"vbroadcastss ymm8, dword ptr [\source + 4 * \step]",
            "\n",
            $multiply,
            " ymm",
            $pair,
            ", ymm8, ymm6\n",
            second_half!(concat!($multiply, " ymm1", $pair, ", ymm8, ymm7")),
        )
    };
}

/// Step `$step` of a turn: it loads the weights, and then runs these lines for each row.
macro_rules! step {
    ($step:literal, $($line:expr),*) => {
        concat!(
            ".irp step, ", $step, "\n",
            "vmovdqu ymm6, [{weights} + 64 * \\step]\n",
            second_half!(r"vmovdqu ymm7, [{weights} + 64 * \step + 32]"), "\n",
            each_row!($($line),*),
            ".endr\n",
        )
    };
}

/// Two steps that add to the sums.
macro_rules! two_steps {
    ($even:literal, $odd:literal) => {
        concat!(
            ".if {floats}\n",
            step!($even, multiply_into!("vfmadd231ps", r"\sum")),
            step!($odd, multiply_into!("vfmadd231ps", r"\waiting")),
            ".else\n",
            step!($even, add_waiting!("vpaddd"), multiply_into!("vpmaddwd", r"\waiting")),
            step!($odd, add_waiting!("vpaddd"), multiply_into!("vpmaddwd", r"\waiting")),
            ".endif",
        )
    };
}

/// Sums `count` tiles of `R` rows each with one panel of weights. Rows of sums are `columns` apart.
///
/// # Safety
/// As for [`multiply`]; `count` is not zero, and the rows and their sums exist.
#[inline]
#[target_feature(enable = "avx2,fma")]
unsafe fn tiles<A, S, const R: usize, const HALVES: usize>(
    rows: &Rows<'_, A>,
    count: usize,
    (inputs, sums): (*const A, *mut S),
    panel: &[A],
    columns: usize,
) {
    // SAFETY: it reads the tiles' runs and the panel, and writes the tiles' sums.
    unsafe {
        asm!(
            // A tile begins. Its first two steps fill the registers, so those need no clearing.
            "2:",
            "mov {weights}, {panel}",
            "mov {inputs}, {tile}",
            "lea {run_end}, [{tile} + {run_bytes}]",
            ".if {floats}",
            step!(0, multiply_into!("vmulps", r"\sum")),
            step!(1, multiply_into!("vmulps", r"\waiting")),
            ".else",
            step!(0, multiply_into!("vpmaddwd", r"\sum")),
            step!(1, multiply_into!("vpmaddwd", r"\waiting")),
            ".endif",
            "jmp 4f",
            // One turn.
            ".p2align 4",
            "3:",
            two_steps!(0, 1),
            "4:",
            two_steps!(2, 3),
            "add {weights}, {turn_bytes} * {panel_width}",
            "add {inputs}, {turn_bytes}",
            "cmp {inputs}, {run_end}",
            "jne 3b",
            // On to the next run, if there is one.
            "add {run_end}, {run_stride}",
            "mov {inputs}, {run_end}",
            "sub {inputs}, {run_bytes}",
            "cmp {weights}, {panel_end}",
            "jne 3b",
            ".if {floats}",
            each_row!(add_waiting!("vaddps")),
            ".else",
            each_row!(add_waiting!("vpaddd")),
            ".endif",
            each_row!(r"vmovdqu [\target], ymm\sum", second_half!(r"vmovdqu [\target + 32], ymm1\sum")),
            ".rept {rows}",
            "add {tile}, {stride}",
            "add {sums}, {sums_stride}",
            ".endr",
            "dec {count}",
            "jnz 2b",
            rows = const R,
            halves = const HALVES,
            floats = const size_of::<A>() / size_of::<f32>(),
            turn_bytes = const TURN_BYTES,
            panel_width = const PANEL,
            count = inout(reg) count => _,
            tile = inout(reg) inputs => _,
            sums = inout(reg) sums => _,
            panel = in(reg) panel.as_ptr(),
            panel_end = in(reg) panel.as_ptr_range().end,
            stride = in(reg) rows.stride * size_of::<A>(),
            sums_stride = in(reg) columns * size_of::<S>(),
            run_bytes = in(reg) rows.run_length * size_of::<A>(),
            run_stride = in(reg) rows.run_stride * size_of::<A>(),
            inputs = out(reg) _,
            weights = out(reg) _,
            run_end = out(reg) _,
            out("ymm0") _, out("ymm1") _, out("ymm2") _, out("ymm3") _, out("ymm4") _,
            out("ymm5") _, out("ymm6") _, out("ymm7") _, out("ymm8") _, out("ymm10") _,
            out("ymm11") _, out("ymm12") _, out("ymm13") _, out("ymm14") _, out("ymm15") _,
            options(nostack),
        );
    }
}
