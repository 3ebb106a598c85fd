fn main() -> std::process::ExitCode {
    cluster_apiserver::cli::main()
}
