#[global_allocator]
static ALLOCATOR: quantool::engine::os::Allocator = quantool::engine::os::Allocator;

fn main() -> std::process::ExitCode {
    quantool::cli::main()
}
