//! Runtimes that switch between tasks with no system call, known by the names of their threads.

/// As the kernel keeps them, cut to 15 bytes.
const PREFIXES: [&str; 7] = [
    // The carriers of Java's virtual threads. The common pool is `ForkJoinPool.commonPool`.
    "ForkJoinPool-",
    "tokio-runtime-w",
    "tokio-rt-worker",
    ".NET ThreadPool",
    ".NET TP Worker",
    // Erlang's from OTP 27.
    "erts_sched_",
    // Kotlin's.
    "DefaultDispatch",
];

pub fn schedules_itself(thread_name: &[u8]) -> bool {
    // Before OTP 27, Erlang's begin with their number.
    let digits = thread_name.iter().take_while(|byte| byte.is_ascii_digit());
    thread_name[digits.count()..].starts_with(b"_scheduler")
        || (PREFIXES.iter()).any(|prefix| thread_name.starts_with(prefix.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runtimes_workers_are_told_from_threads_that_serve_one_request() {
        let shared = [
            "ForkJoinPool-1-",
            "tokio-runtime-w",
            ".NET TP Worker",
            "12_scheduler",
        ];
        let plain = [
            "ForkJoinPool.co",
            "http-nio-8080-e",
            "1_dirty_io_sche",
            "gunicorn",
            "7",
            "",
        ];
        let is_shared = |name: &str| schedules_itself(name.as_bytes());
        assert_eq!(
            (shared.map(is_shared), plain.map(is_shared)),
            ([true; 4], [false; 6])
        );
    }
}
