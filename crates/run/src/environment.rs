//! The variables that an attempt gets beside its hashed ones.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;

use ixbuild_config::runners::family;
use ixbuild_config::settings::Settings;
use ixbuild_core::error::{Context, Result};
use ixbuild_core::job::{Env, LOCAL, PORT, Step};
use ixbuild_observe::{Mode, gpus};
use ixbuild_sweep::snapshot::Setup;

use crate::pipeline::Work;
use crate::prepare::{Preparer, Resources};
use crate::queue::ExecutorKind;

/// What every job gets from the caller, beside `pass-env`.
const INHERITED: [&str; 7] = ["PATH", "LD_LIBRARY_PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR"];

/// How many of the ports that it has handed out last a run does not hand out again. Their jobs may not listen yet.
const RESERVED_PORTS: usize = 1000;

/// The caller's variables that jobs get. Whatever the settings ask for, the store's credentials stay here.
pub(crate) fn passed_variables(settings: &Settings, caller: &Env) -> Env {
    let on_s3 = caller.get("IXBUILD_REMOTE").is_some_and(|remote| remote.starts_with("s3://"));
    let store_has_own_keys = caller.contains_key("IXBUILD_AWS_ACCESS_KEY_ID");
    let is_for_store = |name: &str| {
        name.starts_with("IXBUILD_AWS_")
            || on_s3
                && (name.starts_with("ACTIONS_ID_TOKEN_") || name.starts_with("AWS_") && !store_has_own_keys)
    };
    let names = INHERITED
        .into_iter()
        .chain(settings.pass_env.iter().chain(settings.hash_env.iter()).map(String::as_str));
    names
        .filter(|name| !is_for_store(name))
        .filter_map(|name| Some((name.to_owned(), caller.get(name)?.clone())))
        .collect()
}

/// Analysis took the node's name to be of one of the label's families, so the job must get such a name.
pub(crate) fn expected_family(setup: &Setup) -> Option<String> {
    setup.families.iter().cloned().collect::<Option<Vec<_>>>()?.into_iter().next()
}

impl Preparer<'_, '_> {
    /// The caller's variables, which are never written down.
    pub(crate) fn passed(&self, work: &Work, mode: Mode, workspace: &Path) -> Env {
        let (head, caller) = (self.head(), &self.options.caller);
        let mut passed = passed_variables(&head.config.settings, caller);
        for (_, list) in passed.iter_mut().filter(|(name, _)| mode == Mode::WholeTree && is_search_path(name))
        {
            *list = relocated(list, head.tree.folder(), workspace);
        }
        // A job with no GPUs of its own must not find those that the caller has hidden.
        if work.executor_kind == ExecutorKind::Local {
            passed.extend(gpus::variables(|name| caller.get(name).cloned()));
        }
        passed
    }

    /// Adds the variables that are not hashed to a job's own.
    pub(crate) fn complete(
        &self,
        env: &mut Env,
        work: &Work,
        resources: Resources,
        workspace: &Path,
    ) -> Result<()> {
        let (head, job, setup) = (self.head(), &*work.job, &work.resolved.setup);
        for (name, value) in &setup.task.unhashed_env {
            env.entry(name.clone()).or_insert_with(|| value.clone());
        }
        env.extend(head.identifying_variable(job).map(|(name, value)| (name.to_owned(), value)));
        env.insert("GITHUB_WORKSPACE".to_owned(), workspace.to_string_lossy().into_owned());
        // A scratch folder lies inside the real work tree, whose unhashed files git would lead the job to.
        if let Some(above) = workspace.parent().filter(|_| workspace != head.tree.folder()) {
            env.insert("GIT_CEILING_DIRECTORIES".to_owned(), above.to_string_lossy().into_owned());
        }
        let (is_here, expected) = (work.executor_kind == ExecutorKind::Local, expected_family(setup));
        let fits =
            |node: &&String| expected.is_none() || setup.families.contains(&family(node).map(str::to_owned));
        let named = self.options.caller.get("RUNNER_NAME").filter(fits).cloned();
        let node = named.or(expected.as_ref().map(|family| format!("{family}_0")));
        env.extend(
            node.filter(|_| is_here && !job.step.follows_measurement())
                .map(|node| ("RUNNER_NAME".to_owned(), node)),
        );

        env.extend(resources.lease.iter().flat_map(|lease| lease.variables()));
        let has_port = self.own_port(env, work).is_some();
        let needs_port = job.step == Step::Serve || job.step == Step::Measure && job.runner() == LOCAL;
        match resources.server {
            Some(server) => _ = env.insert(PORT.to_owned(), server.port.clone()),
            None if is_here && needs_port && !has_port => {
                _ = env.insert(PORT.to_owned(), self.free_port()?.to_string())
            }
            None => {}
        }
        Ok(())
    }

    /// The port that the settings or the caller give a job with these variables.
    pub(crate) fn own_port(&self, env: &Env, work: &Work) -> Option<String> {
        let passed =
            || passed_variables(&self.head().config.settings, &self.options.caller).get(PORT).cloned();
        let unhashed = || work.resolved.setup.task.unhashed_env.get(PORT).cloned();
        env.get(PORT).cloned().or_else(unhashed).or_else(passed)
    }

    fn free_port(&self) -> Result<u16> {
        let mut recent = self.recent_ports.borrow_mut();
        recent.truncate(RESERVED_PORTS);
        loop {
            let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|listener| listener.local_addr());
            let port = port.context(|| "cannot find a free port".to_owned())?.port();
            if !recent.contains(&port) {
                recent.push_front(port);
                return Ok(port);
            }
        }
    }
}

fn is_search_path(variable: &str) -> bool {
    variable.ends_with("PATH") || variable == "VIRTUAL_ENV"
}

/// A list of folders, with the job's own copy in place of each that lies in the workspace.
fn relocated(list: &str, workspace: &Path, copy: &Path) -> String {
    let relocate = |folder: &str| match Path::new(folder).strip_prefix(workspace) {
        Ok(inside) => copy.join(inside).to_string_lossy().trim_end_matches('/').to_owned(),
        Err(_) => folder.to_owned(),
    };
    list.split(':').map(relocate).collect::<Vec<_>>().join(":")
}
