//! An HDR histogram of lengths of time.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use hdrhistogram::serialization::{Serializer, V2DeflateSerializer};

use crate::{report::HistogramReport, units::SECOND};

type Hdr = hdrhistogram::Histogram<u32>;

/// Longer values are recorded as this, which bounds a histogram at 140 KiB.
const LONGEST_NS: u64 = 3600 * SECOND;

/// A table has some 80 KiB, so values wait in a list until there are this many.
const MAX_LISTED: usize = 8192;

/// Takes memory in step with its values, as most cgroups seldom stall.
#[derive(Clone, Default)]
pub struct Histogram {
    listed: Vec<u64>,
    hdr: Option<Hdr>,
    max_ns: u64,
}

/// Three significant digits; it grows to fit.
fn empty() -> Option<Hdr> {
    Hdr::new(3).ok()
}

impl Histogram {
    /// All the values, wherever they are kept. `None` if there are none.
    fn table(&self) -> Option<Cow<'_, Hdr>> {
        if self.listed.is_empty() {
            return self.hdr.as_ref().map(Cow::Borrowed);
        }
        let mut hdr = self.hdr.clone().or_else(empty)?;
        self.listed.iter().try_for_each(|ns| hdr.record(*ns)).ok()?;
        Some(Cow::Owned(hdr))
    }

    pub fn record(&mut self, ns: u64) {
        self.max_ns = self.max_ns.max(ns);
        self.listed.push(ns.min(LONGEST_NS));
        if self.listed.len() == MAX_LISTED {
            self.hdr = self.table().map(Cow::into_owned);
            self.listed.clear();
        }
    }

    pub fn merge(&mut self, other: &Self) {
        if let Some(values) = &other.hdr {
            let mut sum = values.clone();
            if self.hdr.iter().all(|own| sum.add(own).is_ok()) {
                self.hdr = Some(sum);
            }
        }
        other.listed.iter().for_each(|ns| self.record(*ns));
        self.max_ns = self.max_ns.max(other.max_ns);
    }

    /// A bucket's upper edge may lie above the true maximum.
    fn value_at(&self, hdr: &Hdr, quantile: f64) -> u64 {
        hdr.value_at_quantile(quantile).min(self.max_ns)
    }

    pub fn at(&self, quantile: f64) -> Option<u64> {
        Some(self.value_at(&*self.table()?, quantile))
    }

    pub fn report(&self) -> HistogramReport {
        let Some(hdr) = self.table().or_else(|| empty().map(Cow::Owned)) else {
            return HistogramReport::default();
        };
        let mut encoded = Vec::new();
        if V2DeflateSerializer::new()
            .serialize(&hdr, &mut encoded)
            .is_err()
        {
            encoded.clear();
        }
        HistogramReport {
            count: hdr.len(),
            p50_ns: self.value_at(&hdr, 0.5),
            p99_ns: self.value_at(&hdr, 0.99),
            max_ns: self.max_ns,
            hdr_base64: BASE64_STANDARD.encode(encoded),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_values_take_no_table_and_none_is_lost_when_one_is_made() {
        let mut histogram = Histogram::default();
        for count in 1..=MAX_LISTED as u64 + 2 {
            histogram.record(count);
            assert_eq!(histogram.hdr.is_some(), count >= MAX_LISTED as u64);
            if count == 100 || count >= MAX_LISTED as u64 {
                let mut merged = Histogram::default();
                merged.merge(&histogram);
                for report in [histogram.report(), merged.report()] {
                    assert_eq!((report.count, report.max_ns), (count, count));
                    assert!(report.p50_ns.abs_diff(count / 2) <= 4);
                    assert_eq!(histogram.at(0.5), Some(report.p50_ns));
                }
            }
        }
    }
}
