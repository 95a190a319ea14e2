# A parallel loop on native worker threads, for code that runs without the GIL.

cdef enum:
    MAX_THREADS = 64

# One iteration. thread_index < n_threads selects scratch memory that no concurrent task uses.
ctypedef void (*Task)(void *context, Py_ssize_t task_index, int thread_index) noexcept nogil

# Run tasks 0 to n_tasks - 1 on up to n_threads threads, one of which is the caller, and wait for
# them. Call it without the GIL. It raises KeyboardInterrupt between tasks. If the workers are in
# use, the caller runs all tasks. A nested loop is serial and never raises.
cdef int parallel_for(Task task, void *context, Py_ssize_t n_tasks,
                      Py_ssize_t n_threads) except -1 nogil

# Return whether this thread is inside a task, where BLAS must not start its own threads.
cdef bint is_inside_task() noexcept nogil

# Add n_operations to work[0], which starts at 0, and run the signal handlers about every 10 ms of
# work. Not for use inside a task.
cdef int check_signals_periodically(double *work, double n_operations) except -1 nogil
