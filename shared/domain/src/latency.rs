//! Summaries of response times.

/// The percentiles that a stress check reports.
/// The size of a request of the stress check, which is that of Chaiverse's.
pub const STRESS_INPUT_TOKENS: u32 = 512;
pub const STRESS_OUTPUT_TOKENS: u32 = 64;

pub const PERCENTILES: [u32; 12] = [5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99];

/// Response times in seconds, in the order measured. Never empty.
#[derive(Debug, Clone, PartialEq)]
pub struct Latencies(Vec<f64>);

impl Latencies {
    pub fn new(seconds: Vec<f64>) -> Option<Self> {
        (!seconds.is_empty()).then_some(Self(seconds))
    }

    pub fn seconds(&self) -> &[f64] {
        &self.0
    }

    pub fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.0.len() as f64
    }

    /// Interpolates linearly between the two nearest times.
    pub fn percentile(&self, percent: u32) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let rank = f64::from(percent.min(100)) / 100.0 * (sorted.len() - 1) as f64;
        let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
        below + (above - below) * rank.fract()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three stress checks that Chaiverse logged: five times, twelve percentiles, the mean.
    const LOGGED: [&str; 3] = [
        "1.4692702293395996 1.1240723133087158 0.8896434307098389 1.1230504512786865 1.013981819152832
         0.9145111083984375 0.9393787860870362 0.9891141414642334 1.035795545578003 1.0794229984283448
         1.1230504512786865 1.1234591960906983 1.12386794090271 1.1931118965148926 1.331191062927246
         1.4002306461334229 1.4554623126983643 1.1240036487579346",
        "1.782313346862793 1.2874510288238525 1.193807601928711 1.2081704139709473 1.2278378009796143
         1.1966801643371583 1.1995527267456054 1.2052978515625 1.2121038913726807 1.2199708461761474
         1.2278378009796143 1.2516830921173097 1.2755283832550048 1.3864234924316408 1.5843684196472168
         1.6833408832550047 1.7625188541412353 1.3399160385131836",
        "1.5288169384002686 1.7955009937286377 1.3355927467346191 1.0460472106933594 0.7822544574737549
         0.8350130081176758 0.8877715587615966 0.9932886600494385 1.1039563179016114 1.2197745323181153
         1.3355927467346191 1.412882423400879 1.4901721000671386 1.5821537494659423 1.6888273715972901
         1.742164182662964 1.784833631515503 1.297642469406128",
    ];

    #[test]
    fn percentiles_and_mean_match_those_that_chaiverse_logged() {
        for check in LOGGED {
            let numbers: Vec<f64> = check.split_whitespace().map(|n| n.parse().unwrap()).collect();
            let latencies = Latencies::new(numbers[..5].to_vec()).unwrap();
            let mut ours = PERCENTILES.map(|percent| latencies.percentile(percent)).to_vec();
            ours.push(latencies.mean());
            assert_eq!(ours.len(), numbers[5..].len());
            for (ours, logged) in ours.iter().zip(&numbers[5..]) {
                assert!((ours - logged).abs() < 1e-14, "{ours} is not {logged}");
            }
        }
    }
}
