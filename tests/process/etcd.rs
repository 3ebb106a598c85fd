//! A one-member etcd on loopback.

use std::process::Command;

use super::{Process, free_port, program};

pub struct EtcdServer {
    pub url: String,
    // Dropped before its folder.
    pub process: Process,
    pub folder: tempfile::TempDir,
}

impl EtcdServer {
    pub fn start() -> Self {
        Self::start_with("http", &[])
    }

    pub fn start_with(scheme: &str, flags: &[String]) -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let (url, peer) = (format!("{scheme}://127.0.0.1:{port}"), format!("http://127.0.0.1:{}", free_port()));
        let mut command = Command::new(program("etcd"));
        command
            .current_dir(folder.path())
            .args(["--heartbeat-interval=20", "--election-timeout=200"])
            .args(flags)
            .args([
                format!("--listen-client-urls={url}"),
                format!("--advertise-client-urls={url}"),
                format!("--listen-peer-urls={peer}"),
                format!("--initial-advertise-peer-urls={peer}"),
                format!("--initial-cluster=default={peer}"),
            ]);
        let mut process = Process::start(&mut command, &folder.path().join("etcd.log"));
        process.await_port(port);
        Self { url, process, folder }
    }

    /// Runs `work` with a client of its own.
    pub fn with_client<T>(&self, work: impl AsyncFnOnce(etcd_client::Client) -> Result<T, etcd_client::Error>) -> T {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { work(etcd_client::Client::connect([&self.url], None).await?).await }).unwrap()
    }

    pub fn get(&self, key: &str) -> Vec<u8> {
        self.with_client(async |mut client| client.get(key, None).await).kvs()[0].value().to_vec()
    }

    pub fn put(&self, key: &str, value: &str) {
        self.with_client(async |mut client| client.put(key, value, None).await);
    }
}
