//! The line of text in which MaRGE's SPDS sequence gives the field, read as arithmetic on x, y and z.

use std::collections::BTreeMap;

use crate::formats::{FormatError, error::invalid};

const MAX_DEGREE: usize = 32;
const MAX_NESTING: usize = 64;
/// Products of two terms, while brackets are multiplied out.
const MAX_PRODUCTS: usize = 1 << 22;

/// The factor of each product of powers of x, y and z.
#[derive(Clone, Debug, Default)]
pub(super) struct Polynomial(BTreeMap<[usize; 3], f64>);

impl Polynomial {
    /// Takes numbers, `x`, `y`, `z`, brackets, `+`, `-`, `*`, `/` and `**`, with Python's order of operations.
    pub fn parse(text: &str) -> Result<Self, FormatError> {
        let mut parser = Parser { rest: text.trim_start_matches('\u{feff}'), nesting: 0, products: 0 };
        let sum = parser.sum().and_then(|sum| match parser.rest.trim_start() {
            "" if sum.0.values().all(|factor| factor.is_finite()) => Ok(sum),
            "" => Err("a factor is NaN or infinite"),
            _ => Err("expected +, - or *"),
        });
        let at = text.len() - parser.rest.trim_start().len() + 1;
        sum.map_err(|cause| invalid(format!("not a polynomial in x, y and z: {cause}, at byte {at}")))
    }

    /// The polynomial as a function of one coordinate, with the others as in `point`.
    pub fn along(&self, axis: usize, mut point: [f64; 3]) -> impl Fn(f64) -> f64 {
        let mut factors = Vec::new();
        point[axis] = 1.0;
        for (powers, factor) in &self.0 {
            factors.resize(factors.len().max(powers[axis] + 1), 0.0);
            factors[powers[axis]] += factor * (0..3).map(|axis| point[axis].powi(powers[axis] as i32)).product::<f64>();
        }
        move |place| factors.iter().rev().fold(0.0, |sum, factor| sum * place + factor)
    }

    fn term(powers: [usize; 3], factor: f64) -> Self {
        Self([(powers, factor)].into())
    }

    fn constant(&self) -> Option<f64> {
        self.0.get(&[0; 3]).copied().filter(|_| self.0.len() == 1)
    }
}

type Parsed = Result<Polynomial, &'static str>;

struct Parser<'a> {
    rest: &'a str,
    nesting: usize,
    products: usize,
}

impl Parser<'_> {
    fn takes(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn sum(&mut self) -> Parsed {
        let mut sum = self.product()?;
        // The sign is left for the next term to read.
        while self.rest.trim_start().starts_with(['+', '-']) {
            self.product()?.0.into_iter().for_each(|(powers, factor)| *sum.0.entry(powers).or_default() += factor);
        }
        Ok(sum)
    }

    fn product(&mut self) -> Parsed {
        let mut product = self.signed()?;
        loop {
            let factor = if self.takes("*") {
                self.signed()?
            } else if self.takes("/") {
                Polynomial::term([0; 3], self.signed()?.constant().ok_or("only a number can divide")?.recip())
            } else {
                return Ok(product);
            };
            product = self.multiply(&product, &factor)?;
        }
    }

    /// All recursion passes through here.
    fn signed(&mut self) -> Parsed {
        self.nesting += 1;
        let value = if self.nesting > MAX_NESTING {
            Err("it is nested over 64 deep")
        } else if self.takes("-") {
            self.signed().and_then(|value| self.multiply(&value, &Polynomial::term([0; 3], -1.0)))
        } else if self.takes("+") {
            self.signed()
        } else {
            self.power()
        };
        self.nesting -= 1;
        value
    }

    fn power(&mut self) -> Parsed {
        let base = self.atom()?;
        if !self.takes("**") {
            return Ok(base);
        }
        let exponent = self.signed()?.constant();
        let exponent = (0..=MAX_DEGREE).find(|&whole| Some(whole as f64) == exponent);
        let exponent = exponent.ok_or("an exponent must be a whole number from 0 to 32")?;
        (0..exponent).try_fold(Polynomial::term([0; 3], 1.0), |power, _| self.multiply(&power, &base))
    }

    fn atom(&mut self) -> Parsed {
        if self.takes("(") {
            let inner = self.sum()?;
            return if self.takes(")") { Ok(inner) } else { Err("expected a closing bracket") };
        }
        if let Some(axis) = ["x", "y", "z"].into_iter().position(|name| self.takes(name)) {
            return Ok(Polynomial::term([0, 1, 2].map(|other| usize::from(other == axis)), 1.0));
        }
        let (text, mut before) = (self.rest.trim_start(), ' ');
        let ends_number = |letter: char| {
            let is_sign_of_exponent = "eE".contains(std::mem::replace(&mut before, letter)) && "+-".contains(letter);
            !(letter.is_ascii_digit() || ".eE".contains(letter) || is_sign_of_exponent)
        };
        let (number, rest) = text.split_at(text.find(ends_number).unwrap_or(text.len()));
        let number = number.parse().map_err(|_| "expected a number, x, y, z or a bracket")?;
        self.rest = rest;
        Ok(Polynomial::term([0; 3], number))
    }

    fn multiply(&mut self, first: &Polynomial, second: &Polynomial) -> Parsed {
        self.products += first.0.len() * second.0.len();
        if self.products > MAX_PRODUCTS {
            return Err("it has too many terms");
        }
        let mut product = Polynomial::default();
        for (own, factor) in &first.0 {
            for (other, other_factor) in &second.0 {
                let powers = [0, 1, 2].map(|axis| own[axis] + other[axis]);
                if powers.iter().sum::<usize>() > MAX_DEGREE {
                    return Err("its degree is over 32");
                }
                *product.0.entry(powers).or_default() += factor * other_factor;
            }
        }
        Ok(product)
    }
}
