//! What is asked of the host cluster: who a caller is, what they may do, and which rules apply.

mod admission;
mod authentication;
mod mirror;
mod review;

use std::path::Path;
use std::time::Duration;

use http::{Method, Request, header};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;

pub(crate) use admission::HostAdmission;
pub(crate) use authentication::{AuthenticationConfig, FrontProxy};
pub(crate) use mirror::Mirror;
pub(crate) use review::{Access, Reviews};

use crate::meta::with_causes;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const TRIES: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Error {
    /// The host's HTTP status, or 0 if it gave none.
    code: u16,
    message: String,
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                Self { code: status.code, message: format!("the host answered {}: {}", status.code, status.message) }
            }
            other => Self { code: 0, message: format!("the host cannot be reached: {}", with_causes(&other)) },
        }
    }
}

#[derive(Clone)]
pub(crate) struct Host {
    client: kube::Client,
}

impl Host {
    /// Without a kubeconfig, this uses the pod's service account.
    pub async fn connect(kubeconfig: Option<&Path>) -> Result<Self, String> {
        let mut config = match kubeconfig {
            Some(path) => {
                let unusable = |why: &dyn std::error::Error| format!("--kubeconfig {}: {why}", path.display());
                let file = Kubeconfig::read_from(path).map_err(|error| match error {
                    // The parser's message would quote the file, which holds credentials.
                    kube::config::KubeconfigError::Parse(_) => {
                        format!("--kubeconfig {}: it is not a kubeconfig", path.display())
                    }
                    other => unusable(&other),
                })?;
                kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                    .await
                    .map_err(|error| unusable(&error))?
            }
            None => kube::Config::incluster().map_err(|error| format!("the pod's service account: {error}"))?,
        };
        // Its own retries would outlast the request that is waiting.
        config.default_retry = false;
        let client = kube::Client::try_from(config)
            .map_err(|error| format!("the host's credentials: {}", with_causes(&error)))?;
        Ok(Self { client })
    }

    /// `None` if there is no such object.
    async fn get(&self, path: &str) -> Result<Option<Value>, Error> {
        match self.call(Method::GET, path, &Value::Null).await {
            Err(error) if error.code == 404 => Ok(None),
            other => other.map(Some),
        }
    }

    /// Repeats a call that met a closed connection or an overloaded host, so it must be safe to repeat.
    async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Value, Error> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let once = || async {
            let request =
                Request::builder().method(method.clone()).uri(path).header(header::CONTENT_TYPE, content_type);
            let request = request.body(if body.is_null() { Vec::new() } else { body.to_string().into_bytes() });
            Ok::<_, Error>(self.client.request(request.map_err(kube::Error::HttpError)?).await?)
        };
        let patiently = async {
            for tries in 1..TRIES {
                match once().await {
                    Err(error) if [0, 429, 500, 503].contains(&error.code) => {
                        tokio::time::sleep(RETRY_PAUSE * tries).await
                    }
                    settled => return settled,
                }
            }
            once().await
        };
        let late = |_| Err(Error { code: 0, message: format!("the host did not answer within {CALL_TIMEOUT:?}") });
        tokio::time::timeout(CALL_TIMEOUT, patiently).await.unwrap_or_else(late)
    }
}

/// One segment of a path or one value of a query.
fn escaped(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    percent_encoding::utf8_percent_encode(text, RESERVED).to_string()
}
