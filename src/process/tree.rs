//! The processes of one kernel: the members of the Unix session that its first process leads.
//!
//! Every signal goes through here. The leader stays unreaped until the session is empty, so its
//! id can't pass to a stranger, and nothing is signalled once it has been reaped.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid};

use crate::process::system::{self, Moment};
use crate::runtime::unblock;

/// How long to wait for killed processes. One in an uninterruptible call ends when that does.
const SWEEP_LIMIT: Duration = Duration::from_secs(5);
const REAP_LIMIT: Duration = Duration::from_millis(200);
const TRIM_PERIOD: Duration = Duration::from_secs(2);

static NUMBERS: AtomicU64 = AtomicU64::new(0);

pub(crate) struct ProcessTree {
    leader: Pid,
    /// Otherwise it is a fork, which another process reaps, and so is never signalled as a group.
    is_our_child: bool,
    reaped: RwLock<bool>,
    roles: Mutex<Roles>,
    /// The processes that were still alive after the last sweep. `None` if they could not be listed.
    survivors: Mutex<Option<Vec<Pid>>>,
    /// When the kept standbys were last measured, and the memory that was in use then.
    trimmed: Mutex<Option<(Instant, u64)>>,
    #[cfg(target_os = "linux")]
    _reserve: Arc<system::Reserve>,
}

/// Some of the processes beneath a launcher.
#[derive(Clone, Copy)]
pub(crate) enum Branch {
    All,
    /// The descendants of a command's keeper. The group finds the orphans that no keeper has adopted.
    Command {
        keeper: Pid,
        group: Pid,
    },
}

/// The members that are not a cell's children.
#[derive(Clone, Default)]
struct Roles {
    /// Runs the cells. Unknown if it is in a container or on another machine.
    worker: Option<Pid>,
    standby: Option<Pid>,
    /// Standbys that a history holds, oldest first, each with a number that no other gets. One may be `standby` too.
    kept: Vec<(u64, Pid)>,
    /// Standbys that have been killed, and may not have ended yet.
    retired: Vec<Pid>,
    /// The worker's ancestors: wrapper commands and Python's keeper.
    ancestors: Vec<Pid>,
}

impl Roles {
    /// Whether the process runs, or was started by, a cell.
    fn is_working(&self, pid: Pid) -> bool {
        !self.is_waiting(pid) && !self.retired.contains(&pid) && !self.ancestors.contains(&pid)
    }

    fn is_waiting(&self, pid: Pid) -> bool {
        self.standby == Some(pid) || self.kept.iter().any(|&(_, kept)| kept == pid)
    }
}

impl ProcessTree {
    /// `None` for ids that a group kill would take to mean the host's group, or everything.
    pub(super) fn new(leader: i32) -> Option<Self> {
        let leader = Pid::from_raw(leader.max(0)).filter(|pid| !pid.is_init())?;
        Some(Self {
            leader,
            is_our_child: true,
            reaped: RwLock::new(false),
            roles: Mutex::default(),
            survivors: Mutex::new(Some(Vec::new())),
            trimmed: Mutex::new(None),
            #[cfg(target_os = "linux")]
            _reserve: system::Reserve::hold(),
        })
    }

    /// Checks that a process that a driver named descends from this leader, and leads a session of its own.
    #[cfg(target_os = "linux")]
    pub(super) fn forked(&self, leader: i32) -> Option<Self> {
        let tree = Self { is_our_child: false, ..Self::new(leader)? };
        let descends = || {
            std::iter::successors(Some(tree.leader), |&pid| system::parent(pid))
                .take(64)
                .skip(1)
                .any(|pid| pid == self.leader)
        };
        // The process between them may be reaped during one walk, and is then out of the next one's way.
        (tree.holds(tree.leader) && (descends() || descends())).then_some(tree)
    }

    pub(super) fn leader(&self) -> Pid {
        self.leader
    }

    /// Checks a process id that a driver gave.
    fn member(&self, pid: i32) -> Option<Pid> {
        Pid::from_raw(pid.max(0)).filter(|&pid| self.holds(pid))
    }

    fn holds(&self, pid: Pid) -> bool {
        !pid.is_init() && system::session_of(pid) == Some(self.leader)
    }

    fn members(&self) -> io::Result<Vec<Pid>> {
        #[cfg(target_os = "linux")]
        let candidates = super::census::candidates(self.leader)?;
        #[cfg(not(target_os = "linux"))]
        let candidates = system::processes()?;
        Ok(candidates.into_iter().filter(|&pid| self.holds(pid)).collect())
    }

    /// Records which process runs the cells, as its driver reported.
    pub(crate) async fn set_worker(self: &Arc<Self>, pid: i32) {
        self.off_thread(move |tree| {
            let worker = tree.member(pid);
            let line = std::iter::successors(worker, |&pid| system::parent(pid).filter(|&parent| tree.holds(parent)));
            let mut ancestors: Vec<_> = line.skip(1).collect();
            if worker != Some(tree.leader) {
                ancestors.push(tree.leader);
            }
            let mut roles = tree.roles.lock();
            roles.worker = worker;
            roles.ancestors = ancestors;
        })
        .await;
    }

    /// Listing the system's processes blocks, which the runtime's thread must not.
    async fn off_thread<T: Send + 'static>(self: &Arc<Self>, work: impl FnOnce(&Self) -> T + Send + 'static) -> T {
        let tree = self.clone();
        unblock(move || work(&tree)).await
    }

    /// The id of the worker, or of the leader if no worker is known.
    pub(crate) fn id(&self) -> Option<u32> {
        self.roles.lock().worker.unwrap_or(self.leader).as_raw_pid().try_into().ok()
    }

    pub(crate) fn standby(&self) -> Option<i32> {
        self.roles.lock().standby.map(Pid::as_raw_pid)
    }

    /// Names the next standby. The one before is killed, unless it is kept.
    pub(crate) fn replace_standby(&self, new: Option<i32>) {
        let new = new.and_then(|pid| self.member(pid));
        let old = std::mem::replace(&mut self.roles.lock().standby, new);
        self.retire(old);
    }

    /// Kills a standby that nothing holds any more.
    fn retire(&self, standby: Option<Pid>) {
        let mut roles = self.roles.lock();
        let Some(old) = standby.filter(|&pid| !roles.is_waiting(pid)) else { return };
        roles.retired.retain(|&pid| self.holds(pid));
        roles.retired.push(old);
        drop(roles);
        self.signal(old, Signal::KILL);
    }

    /// Has the standby outlast its replacement, and gives a number for it.
    pub(crate) fn keep_standby(&self) -> Option<u64> {
        let mut roles = self.roles.lock();
        let kept = (NUMBERS.fetch_add(1, Relaxed), roles.standby?);
        roles.kept.push(kept);
        Some(kept.0)
    }

    pub(crate) fn kept_standby(&self, number: u64) -> Option<i32> {
        self.roles.lock().kept.iter().find(|(own, _)| *own == number).map(|(_, pid)| pid.as_raw_pid())
    }

    /// Lets go of one kept standby, or with `None` of all.
    pub(crate) fn release_standby(&self, number: Option<u64>) {
        let released: Vec<_> =
            self.roles.lock().kept.extract_if(.., |(own, _)| number.is_none_or(|number| number == *own)).collect();
        for (_, pid) in released {
            self.retire(Some(pid));
        }
    }

    /// Tells the standby to take over, and gives its id.
    pub(crate) fn wake_standby(&self, signal: Signal) -> Option<i32> {
        let mut roles = self.roles.lock();
        let standby = roles.standby.take()?;
        roles.kept.retain(|&(_, pid)| pid != standby);
        roles.worker = Some(standby);
        drop(roles);
        self.signal(standby, signal).then_some(standby.as_raw_pid())
    }

    /// The keeper has reaped this process, so its id may be used again.
    pub(crate) fn forget(&self, pid: i32) {
        let mut roles = self.roles.lock();
        roles.standby.take_if(|standby| standby.as_raw_pid() == pid);
        roles.kept.retain(|(_, kept)| kept.as_raw_pid() != pid);
        roles.retired.retain(|retired| retired.as_raw_pid() != pid);
    }

    fn signal(&self, pid: Pid, signal: Signal) -> bool {
        let reaped = self.reaped.read();
        !*reaped && self.holds(pid) && kill_process(pid, signal).is_ok()
    }

    pub(super) fn kill_leader(&self) {
        self.signal_group(Signal::KILL);
    }

    /// Reaches the leader's group, whose id is safe to use only while we have yet to reap the leader.
    pub(crate) fn signal_group(&self, signal: Signal) {
        if !self.is_our_child {
            self.signal(self.leader, signal);
            return;
        }
        let reaped = self.reaped.read();
        if !*reaped {
            let _ = kill_process_group(self.leader, signal);
        }
    }

    /// Returns false if no worker is known.
    pub(crate) fn signal_worker(&self, signal: Signal) -> bool {
        let worker = self.roles.lock().worker;
        worker.map(|worker| self.signal(worker, signal)).is_some()
    }

    pub(crate) fn signal_leader(&self, signal: Signal) {
        self.signal(self.leader, signal);
    }

    /// Signals the worker's descendants that began after `since`, and counts them. With no signal it only counts.
    ///
    /// It spares the processes of earlier cells, such as a server, and whatever those start.
    pub(crate) async fn signal_children(self: &Arc<Self>, since: Option<Moment>, signal: Option<Signal>) -> usize {
        self.signal_children_with(since, move || signal).await.0
    }

    /// As [`signal_children`](Self::signal_children), but chooses the signal once they are listed, and returns it too.
    pub(crate) async fn signal_children_with(
        self: &Arc<Self>,
        since: Option<Moment>,
        choose: impl FnOnce() -> Option<Signal> + Send + 'static,
    ) -> (usize, Option<Signal>) {
        self.off_thread(move |tree| {
            let children = tree.children_since(since);
            let signal = choose();
            (children.into_iter().filter(|&pid| signal.is_none_or(|signal| tree.signal(pid, signal))).count(), signal)
        })
        .await
    }

    fn children_since(&self, since: Option<Moment>) -> Vec<Pid> {
        let roles = self.roles.lock().clone();
        let is_child =
            |pid: &Pid| *pid != self.leader && roles.is_working(*pid) && roles.worker != Some(*pid) && self.holds(*pid);
        let is_new = |pid| since.is_none() || Moment::of_start(pid) > since;
        let lineage = |pid| std::iter::successors(Some(pid), |&pid| system::parent(pid)).take_while(is_child);
        let mut chosen = self.members().unwrap_or_default();
        chosen.retain(|&pid| is_child(&pid) && system::is_alive(pid) && lineage(pid).all(is_new));
        chosen
    }

    /// The live processes of a branch, with those that have left the Unix session. It blocks.
    fn processes_of(&self, branch: Branch) -> Vec<Pid> {
        let mut chosen = system::descendants(self.leader);
        if !cfg!(target_os = "linux") {
            chosen.extend(self.members().into_iter().flatten().filter(|&pid| pid != self.leader));
        }
        if let Branch::Command { keeper, group } = branch {
            // A copy of a template keeps its one script itself.
            let is_ours = keeper == self.leader || chosen.contains(&keeper);
            let beneath = if is_ours { system::descendants(keeper) } else { Vec::new() };
            chosen.retain(|&pid| beneath.contains(&pid) || system::group_of(pid) == Some(group));
        }
        chosen.retain(|&pid| !pid.is_init() && system::is_alive(pid));
        chosen
    }

    /// Signals the processes of a branch, and counts them. With no signal it only counts. It blocks.
    pub(super) fn signal_branch(&self, branch: Branch, signal: Option<Signal>) -> usize {
        let reaped = self.reaped.read();
        let chosen = if *reaped { Vec::new() } else { self.processes_of(branch) };
        chosen.iter().filter(|&&pid| signal.is_none_or(|signal| kill_process(pid, signal).is_ok())).count()
    }

    /// Kills the worker and its children, and waits for them to be reaped. Returns true if there were children.
    pub(crate) async fn kill_working(self: &Arc<Self>) -> bool {
        self.off_thread(|tree| {
            let roles = tree.roles.lock().clone();
            let killed = tree.sweep(|pid| roles.is_working(pid));
            tree.await_reaping();
            killed.into_iter().any(|pid| roles.worker != Some(pid))
        })
        .await
    }

    /// Whether the worker has a parent in the tree, which can reap it.
    pub(crate) fn has_keeper(&self) -> bool {
        let roles = self.roles.lock();
        roles.worker.is_some() && !roles.ancestors.is_empty()
    }

    fn await_reaping(&self) {
        let started = Instant::now();
        let roles = self.roles.lock().clone();
        let is_doomed = |pid| !roles.ancestors.contains(&pid) && !roles.is_waiting(pid);
        while started.elapsed() < REAP_LIMIT && self.members().into_iter().flatten().any(is_doomed) {
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// Kills the chosen members, again and again since they may fork. Returns those it first found alive.
    fn sweep(&self, chosen: impl Fn(Pid) -> bool) -> Vec<Pid> {
        let started = Instant::now();
        let mut first = None;
        loop {
            let members = self.members();
            let is_listed = members.is_ok();
            // With no list, those that are known still go.
            let mut alive = members.unwrap_or_else(|_| {
                let roles = self.roles.lock();
                roles.worker.into_iter().chain(roles.standby).chain(roles.ancestors.clone()).collect()
            });
            // A zombie is signalled too: other threads of it may live.
            alive.retain(|&pid| chosen(pid) && system::is_alive(pid) & self.signal(pid, Signal::KILL));
            if (alive.is_empty() && is_listed) || started.elapsed() > SWEEP_LIMIT {
                *self.survivors.lock() = is_listed.then(|| alive.clone());
                return first.unwrap_or(alive);
            }
            first.get_or_insert(alive);
            std::thread::sleep((started.elapsed() / 4).clamp(Duration::from_micros(200), Duration::from_millis(20)));
        }
    }

    /// Whether the last sweep gave up on a process that is still there, or could not look for any.
    pub(super) fn may_have_survivors(&self) -> bool {
        self.survivors
            .lock()
            .as_ref()
            .is_none_or(|pids| pids.iter().any(|&pid| self.holds(pid) && system::is_alive(pid)))
    }

    /// After the leader's exit: kills the rest. The caller may then reap the leader.
    pub(super) fn kill_members(&self, leader_is_unreaped: bool) {
        if leader_is_unreaped {
            self.kill_leader();
        }
        self.sweep(|pid| pid != self.leader);
        for orphan in self.members().into_iter().flatten().filter(|&pid| pid != self.leader || !self.is_our_child) {
            // Orphans are the host's to reap where it is process 1, as in a container.
            let _ = waitpid(Some(orphan), WaitOptions::NOHANG);
        }
        *self.reaped.write() = true;
    }

    /// Returns a function that reads the tree's memory. Past `limit` it counts shared pages only once.
    pub(crate) fn memory_gauge(self: &Arc<Self>, limit: u64) -> Arc<dyn Fn() -> u64 + Send + Sync> {
        let tree = self.clone();
        Arc::new(move || {
            let used = tree.memory(limit);
            tree.trim_kept(used, limit);
            used
        })
    }

    /// Kills the oldest kept standbys, until the pages that they hold fit beside those that are `used`.
    fn trim_kept(&self, used: u64, limit: u64) {
        let roles = self.roles.lock().clone();
        let mut kept: VecDeque<_> = roles.kept.iter().filter(|&&(_, pid)| roles.standby != Some(pid)).collect();
        let whole = |pid| system::resident_bytes(pid).unwrap_or(0);
        if kept.is_empty() || used > limit || kept.iter().map(|&&(_, pid)| whole(pid)).sum::<u64>() <= limit - used {
            return;
        }
        // Most pages are shared, which takes long to find out.
        let mut trimmed = self.trimmed.lock();
        if trimmed.is_some_and(|(at, then)| at.elapsed() < TRIM_PERIOD && used < then + limit / 20) {
            return;
        }
        let share = |pid| system::proportional_bytes(pid).unwrap_or(0);
        let others = self.members().unwrap_or_default().into_iter().filter(|&pid| !roles.retired.contains(&pid));
        let shares: Vec<_> = others.map(|pid| (pid, share(pid))).collect();
        let mut total: u64 = shares.iter().map(|(_, bytes)| bytes).sum();
        while total > limit
            && let Some(&(number, oldest)) = kept.pop_front()
        {
            self.release_standby(Some(number));
            total -= shares.iter().find(|(pid, _)| *pid == oldest).map_or(0, |(_, bytes)| total.min(*bytes));
        }
        *trimmed = Some((Instant::now(), used));
    }

    /// The memory that the worker and its children hold, or `u64::MAX` if that can't be read. It blocks briefly.
    fn memory(&self, limit: u64) -> u64 {
        let roles = self.roles.lock().clone();
        let Ok(mut working) = self.members() else { return u64::MAX };
        working.retain(|&pid| roles.is_working(pid));
        memory_of(working, limit)
    }
}

/// `u64::MAX` if it can't be read. Past `limit`, shared pages count only once.
fn memory_of(processes: Vec<Pid>, limit: u64) -> u64 {
    let sizes = processes.into_iter().map(|pid| Ok((pid, system::resident_bytes(pid)?)));
    let Ok(sizes) = sizes.collect::<io::Result<Vec<_>>>() else { return u64::MAX };
    let sum = sizes.iter().map(|(_, bytes)| bytes).sum();
    if sum <= limit || sizes.len() == 1 {
        return sum;
    }
    // Forked children share pages, which the sum counts twice. The exact figure is slow to read.
    let share = |&(pid, whole): &(Pid, u64)| {
        system::proportional_bytes(pid).unwrap_or_else(|| system::resident_bytes(pid).unwrap_or(whole))
    };
    let shares = || sizes.iter().map(share).sum::<u64>();
    // A process that ends during a pass leaves its share to those read after it, so an excess is checked.
    let shares = std::iter::repeat_with(shares).take(2).find(|&bytes| bytes <= limit).unwrap_or_else(shares);
    sizes.iter().map(|&(_, bytes)| bytes).fold(shares, u64::max)
}

#[cfg(test)]
mod tests {
    #[test]
    fn ids_that_would_reach_strangers_lead_no_family() {
        for id in [-1, 0, 1] {
            assert!(super::ProcessTree::new(id).is_none());
        }
    }
}
