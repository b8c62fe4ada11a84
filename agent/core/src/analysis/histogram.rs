//! An HDR histogram of lengths of time.

use base64::{Engine, prelude::BASE64_STANDARD};
use hdrhistogram::serialization::{Serializer, V2DeflateSerializer};

use crate::{report::HistogramReport, units::SECOND};

type Hdr = hdrhistogram::Histogram<u32>;

/// Longer values are recorded as this, which bounds a histogram at 140 KiB.
const LONGEST_NS: u64 = 3600 * SECOND;

/// Takes memory only once it has a value, as most cgroups never stall.
#[derive(Clone, Default)]
pub struct Histogram {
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
        self.hdr.as_mut()
    }

    pub fn record(&mut self, ns: u64) {
        if self
            .hdr()
            .is_some_and(|hdr| hdr.record(ns.min(LONGEST_NS)).is_ok())
        {
            self.max_ns = self.max_ns.max(ns);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        if let Some(values) = &other.hdr
            && self.hdr().is_some_and(|hdr| hdr.add(values).is_ok())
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
        let Some(hdr) = self.hdr.clone().or_else(empty) else {
            return HistogramReport::default();
        };
        let mut encoded = Vec::new();
        if V2DeflateSerializer::new()
            .serialize(&hdr, &mut encoded)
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
