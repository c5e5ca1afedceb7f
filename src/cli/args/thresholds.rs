//! Limits that turn a slow schedule into exit status 1.

use crate::cli::CheckFailed;
use crate::cli::output::words;
use crate::support::units::Picos;

#[derive(clap::Args)]
#[command(next_help_heading = "Thresholds")]
pub struct Thresholds {
    /// Exit with 1 if the simulated time is longer than this, such as 2ms
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    max_time: Option<Picos>,
    /// Exit with 1 if the lower bound over the simulated time is less than this, such as 0.9 or 90%
    #[arg(long, value_name = "FRACTION", value_parser = fraction, allow_hyphen_values = true)]
    min_efficiency: Option<f64>,
}

impl Thresholds {
    /// Fails with every threshold that was missed.
    pub fn check(&self, time: Picos, efficiency: f64) -> anyhow::Result<()> {
        self.check_as("simulated", time, efficiency)
    }

    /// The same for a time on another `basis`.
    pub fn check_as(&self, basis: &str, time: Picos, efficiency: f64) -> anyhow::Result<()> {
        let mut missed = Vec::new();
        if let Some(most) = self.max_time.filter(|&most| time > most) {
            missed.push(format!("the {basis} time of {}", words::over_max_time(time, most)));
        }
        if let Some(least) = self.min_efficiency.filter(|&least| efficiency < least) {
            // Rounded down, so that a near miss does not read as a tie.
            let efficiency = (efficiency * 1e4).floor() / 1e4;
            missed.push(format!("the efficiency of {efficiency} is under --min-efficiency {least}"));
        }
        if missed.is_empty() { Ok(()) } else { Err(CheckFailed(missed.join(", and ")).into()) }
    }
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    share(text, 1.0).ok_or("give a fraction from 0 to 1, such as 0.9 or 90%")
}

/// A machine can beat the bound of its links: in-switch reduction can halve the traffic of an all-reduce.
pub fn measured_fraction(text: &str) -> Result<f64, &'static str> {
    share(text, 2.0).ok_or("give a fraction from 0 to 2, such as 0.7 or 70%")
}

fn share(text: &str, most: f64) -> Option<f64> {
    let (number, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
    let fraction = number.trim().parse::<f64>().ok().map(|number| number / whole);
    fraction.filter(|fraction| (0.0..=most).contains(fraction))
}
