#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cluster_apiserver::controller::main(cluster_apiserver::controller::Actuators::default())
}
