//! The GPU memory that `-M` reports.

use crate::backend::device::cuda;
use crate::experiment::sweep::Point;
use crate::job::Session;
use crate::measure::{BackendSetup, Experiment};
use crate::model::Result;
use crate::sys::cuda::Gpu;

pub struct MemoryUse {
    gpu: Gpu,
    /// Before NCCL starts, and before the first collective.
    free_bytes: [u64; 2],
    buffer_bytes: u64,
}

impl MemoryUse {
    pub fn begin(session: &Session, setup: &BackendSetup) -> Result<Self> {
        let gpu = cuda::select(session.place, setup.tuning.gpus.clone())?;
        Ok(Self { gpu, free_bytes: [gpu.free_bytes()?; 2], buffer_bytes: 0 })
    }

    pub fn started(&mut self, session: &Session, points: &[Point]) -> Result<()> {
        let cases = points.iter().flat_map(Experiment::collectives);
        let bytes =
            cases.map(|(case, _)| case.layout(case.grouping.rank_in_group(session.place.rank)).bytes());
        self.buffer_bytes = bytes.max().unwrap_or(0) as u64;
        self.gpu.free_bytes().map(|free| self.free_bytes[1] = free)
    }

    /// Each figure is the most on any rank. All ranks call this together, once the buffers are freed.
    pub fn line(self, session: &Session) -> Result<String> {
        let ([first, started], last) = (self.free_bytes, self.gpu.free_bytes()?);
        let own = [first.saturating_sub(started), self.buffer_bytes, started.saturating_sub(last)];
        let all = session.control.all_gather(own)?;
        let most = [0, 1, 2].map(|part| all.iter().map(|rank| rank[part]).max().unwrap_or(0));
        let ([start_up, buffers, calls], total) = (most.map(amount), amount(most.iter().sum()));
        Ok(format!(
            "# GPU memory usage     : Initialization {start_up} | User-Allocated {buffers} | Collective {calls} | \
             Total  {total}\n"
        ))
    }
}

/// nccl-tests gives three digits, in powers of 1024 with decimal names.
fn amount(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(3);
    let figure = bytes as f64 / f64::from(1 << (10 * power));
    let decimals = usize::from(figure < 10.0) + usize::from(figure < 100.0);
    format!("{figure:.decimals$} {}", ["B", "KB", "MB", "GB"][power as usize])
}
