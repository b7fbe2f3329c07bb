//! A polynomial over the field of view, and its least-squares fit.

use crate::numeric::{covariance::Covariance, fourier::Sides};

pub(super) const MAX_ORDER: usize = 8;
/// A term of second order costs as much as a misfit whose square is this share of its own, and higher ones cost more.
/// That settles what the object leaves open, which would otherwise grow wildly in the air.
const STIFFNESS: f64 = 1e-5;

/// A place in pixels, by plane, row and column.
pub(super) type Point = [f64; 3];

/// A sum of products of Legendre polynomials, which unlike powers are all of one size and far from alike.
pub(super) struct Surface {
    sides: Sides,
    /// Those of each term along each axis, by rising order.
    degrees: Vec<[usize; 3]>,
    /// Only for the terms that are in use, which come first.
    factors: Vec<f64>,
}

/// That the surface at `point`, less that at `origin` if there is one, should be `value`.
pub(super) struct Observation {
    pub point: Point,
    pub origin: Option<Point>,
    pub value: f64,
    pub weight: f64,
}

impl Surface {
    /// It is zero until it is fitted, and may then have up to this order.
    pub fn new(sides: Sides, order: usize) -> Self {
        let degrees = ndarray::indices(sides.map(|side| side.min(order + 1))).into_iter().map(<[usize; 3]>::from);
        let mut degrees: Vec<_> = degrees.filter(|degrees| order_of(degrees) <= order).collect();
        degrees.sort_by_key(order_of);
        Self { sides, factors: Vec::new(), degrees }
    }

    fn terms(&self, point: Point) -> impl Iterator<Item = f64> {
        let [planes, rows, columns] = [0, 1, 2].map(|axis| {
            let (place, mut values) = ((2.0 * point[axis] + 1.0) / self.sides[axis] as f64 - 1.0, [1.0; MAX_ORDER + 1]);
            values[1] = place;
            for degree in 2..=MAX_ORDER {
                let share = (degree as f64).recip();
                values[degree] = (2.0 - share) * place * values[degree - 1] - (1.0 - share) * values[degree - 2];
            }
            values
        });
        self.degrees.iter().map(move |&[plane, row, column]| planes[plane] * rows[row] * columns[column])
    }

    pub fn at(&self, point: Point) -> f64 {
        self.terms(point).zip(&self.factors).map(|(term, factor)| term * factor).sum()
    }

    /// The surface that comes nearest to the observations. Higher orders would follow their noise too, so its order is the one
    /// that does best by Schwarz's information criterion.
    pub fn refitted(&self, observations: impl Iterator<Item = Observation>) -> Self {
        let size = self.degrees.len() + 1;
        let (mut sums, mut row, mut total) = (vec![0.0; size * size], Vec::with_capacity(size), 0.0);
        let mut count = 0.0_f64;
        for Observation { point, origin, value, weight } in observations {
            row.clear();
            row.extend(self.terms(point).chain([value]));
            origin
                .iter()
                .for_each(|&origin| row.iter_mut().zip(self.terms(origin)).for_each(|(term, own)| *term -= own));
            for (index, sums) in sums.chunks_exact_mut(size).enumerate() {
                let factor = weight * row[index];
                sums.iter_mut().zip(&row[..=index]).for_each(|(sum, term)| *sum += factor * term);
            }
            (total, count) = (total + weight, count + 1.0);
        }
        for (index, degrees) in self.degrees.iter().enumerate() {
            sums[index * (size + 1)] += total * STIFFNESS * (order_of(degrees) as f64 / 2.0).powi(4);
        }
        let mut equations = Covariance::from_fn(size, |row, column| sums[row * size + column]);
        equations.factorize(size - 1);
        let criterion = |terms: &usize| {
            let explained: f64 = equations.row(size - 1, *terms).iter().map(|part| part * part).sum();
            count * (sums[size * size - 1] - explained).max(f64::MIN_POSITIVE).ln() + *terms as f64 * count.ln()
        };
        let choices = (1..=MAX_ORDER).map(|order| self.degrees.partition_point(|degrees| order_of(degrees) <= order));
        let mut factors = vec![0.0; choices.min_by(|a, b| criterion(a).total_cmp(&criterion(b))).unwrap_or(0)];
        equations.solve(size - 1, &mut factors);
        Self { sides: self.sides, degrees: self.degrees.clone(), factors }
    }
}

fn order_of(degrees: &[usize; 3]) -> usize {
    degrees.iter().sum()
}
