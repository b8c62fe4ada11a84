//! An HDR histogram of lengths of time.

use base64::{Engine, prelude::BASE64_STANDARD};
use hdrhistogram::serialization::{Serializer, V2DeflateSerializer};

use crate::{report::HistogramReport, units::SECOND};

type Hdr = hdrhistogram::Histogram<u32>;

/// Longer values are recorded as this, which bounds a histogram at 140 KiB.
const LONGEST_NS: u64 = 3600 * SECOND;

/// A table has some 80 KiB, so up to this many values are kept in a list.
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
    fn hdr(&mut self) -> Option<&mut Hdr> {
        self.hdr = self.hdr.take().or_else(empty);
        let hdr = self.hdr.as_mut()?;
        for ns in std::mem::take(&mut self.listed) {
            hdr.record(ns).ok()?;
        }
        Some(hdr)
    }

    pub fn record(&mut self, ns: u64) {
        if self.hdr.is_none() && self.listed.len() < MAX_LISTED {
            self.listed.push(ns.min(LONGEST_NS));
            self.max_ns = self.max_ns.max(ns);
        } else if self
            .hdr()
            .is_some_and(|hdr| hdr.record(ns.min(LONGEST_NS)).is_ok())
        {
            self.max_ns = self.max_ns.max(ns);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        if let Some(values) = other.clone().hdr()
            && !values.is_empty()
            && self.hdr().is_some_and(|hdr| hdr.add(&*values).is_ok())
        {
            self.max_ns = self.max_ns.max(other.max_ns);
        }
    }

    pub fn at(&self, quantile: f64) -> Option<u64> {
        // A bucket's upper edge may lie above the true maximum.
        Some(
            self.hdr
                .as_ref()?
                .value_at_quantile(quantile)
                .min(self.max_ns),
        )
    }

    pub fn report(&self) -> HistogramReport {
        let mut all = self.clone();
        let Some(hdr) = all.hdr() else {
            return HistogramReport::default();
        };
        let mut encoded = Vec::new();
        if V2DeflateSerializer::new()
            .serialize(hdr, &mut encoded)
            .is_err()
        {
            encoded.clear();
        }
        let at = |quantile| self.at(quantile).unwrap_or(0);
        HistogramReport {
            count: hdr.len(),
            p50_ns: at(0.5),
            p99_ns: at(0.99),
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
            assert_eq!(histogram.hdr.is_some(), count > MAX_LISTED as u64);
            if count == 100 || count >= MAX_LISTED as u64 {
                let mut merged = Histogram::default();
                merged.merge(&histogram);
                for report in [histogram.report(), merged.report()] {
                    assert_eq!((report.count, report.max_ns), (count, count));
                    assert!(report.p50_ns.abs_diff(count / 2) <= 4);
                }
            }
        }
    }
}
