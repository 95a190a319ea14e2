"""The native thread pool behind parallel_for.

One pass over a matrix can be shorter than waking a thread, so an idle worker polls briefly before
it blocks. The workers are joined before a fork, and restarted on demand.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.string cimport memset
from posix.signal cimport SIG_SETMASK, sigfillset, sigset_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, nanosleep, timespec


cdef extern from "<stdatomic.h>" nogil:
    ctypedef long atomic_long
    long atomic_load(atomic_long *)
    void atomic_store(atomic_long *, long)
    long atomic_fetch_add(atomic_long *, long)
    bint atomic_compare_exchange_strong(atomic_long *, long *, long)

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_attr_t:
        pass
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_attr_init(pthread_attr_t *)
    int pthread_attr_setstacksize(pthread_attr_t *, size_t)
    int pthread_attr_destroy(pthread_attr_t *)
    int pthread_create(pthread_t *, pthread_attr_t *, void *(*)(void *) noexcept nogil, void *)
    int pthread_join(pthread_t, void **)
    int pthread_sigmask(int, sigset_t *, sigset_t *)
    int pthread_atfork(void (*)() noexcept nogil, void (*)() noexcept nogil,
                       void (*)() noexcept nogil)
    int pthread_mutex_init(pthread_mutex_t *, void *)
    int pthread_mutex_lock(pthread_mutex_t *)
    int pthread_mutex_unlock(pthread_mutex_t *)
    int pthread_mutex_destroy(pthread_mutex_t *)
    int pthread_cond_init(pthread_cond_t *, void *)
    int pthread_cond_wait(pthread_cond_t *, pthread_mutex_t *)
    int pthread_cond_signal(pthread_cond_t *)
    int pthread_cond_destroy(pthread_cond_t *)

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef extern from *:
    """
    static _Thread_local int task_depth;
    """
    int task_depth


cdef enum:
    POLL_NS = 400000  # How long a waiting thread polls. It spans the Python code between passes.
    SLEEP_NS = 50000
    SIGNAL_CHECK_INTERVAL_NS = 20000000
    SIGNAL_CHECK_INTERVAL_OPERATIONS = 50000000
    WORKER_STACK_BYTES = 2097152

cdef enum WorkerState:
    IDLE, OFFERED, RUNNING, STOPPING

ctypedef struct Loop:
    Task task
    void *context
    Py_ssize_t n_tasks
    atomic_long next_task

ctypedef struct Worker:
    atomic_long state, is_blocked
    Loop *loop
    pthread_t thread
    pthread_mutex_t mutex
    pthread_cond_t condition

# Worker i has thread_index i; index 0 is the caller's. The thread that sets is_pool_in_use owns
# `workers` and n_pool_threads.
cdef Worker[MAX_THREADS] workers
cdef int n_pool_threads = 1
cdef atomic_long is_pool_in_use


cdef long long get_time_ns() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec * 1000000000LL + now.tv_nsec


cdef bint compare_and_set(atomic_long *value, long expected, long new) noexcept nogil:
    return atomic_compare_exchange_strong(value, &expected, new)


cdef bint run_next_task(Loop *loop, int thread_index) noexcept nogil:
    cdef long task_index = atomic_fetch_add(&loop.next_task, 1)
    if task_index < loop.n_tasks:
        run_task(loop, task_index, thread_index)
    return task_index < loop.n_tasks


cdef void run_task(Loop *loop, Py_ssize_t task_index, int thread_index) noexcept nogil:
    global task_depth
    task_depth += 1
    loop.task(loop.context, task_index, thread_index)
    task_depth -= 1


cdef void *run_worker(void *argument) noexcept nogil:
    cdef Worker *worker = <Worker *>argument
    cdef int thread_index = worker - &workers[0]
    cdef long long idle_since = get_time_ns()
    while atomic_load(&worker.state) != STOPPING:
        if atomic_load(&worker.state) == OFFERED and compare_and_set(&worker.state, OFFERED,
                                                                     RUNNING):
            # Task i starts on thread i, so repeated loops find their data in that core's cache.
            run_task(worker.loop, thread_index, thread_index)
            while run_next_task(worker.loop, thread_index):
                pass
            atomic_store(&worker.state, IDLE)
            idle_since = get_time_ns()
        elif get_time_ns() - idle_since < POLL_NS:
            sched_yield()
        else:
            pthread_mutex_lock(&worker.mutex)
            atomic_store(&worker.is_blocked, True)
            if atomic_load(&worker.state) == IDLE:
                pthread_cond_wait(&worker.condition, &worker.mutex)
            atomic_store(&worker.is_blocked, False)
            pthread_mutex_unlock(&worker.mutex)
            idle_since = get_time_ns()
    return NULL


cdef void notify_worker(Worker *worker, WorkerState state) noexcept nogil:
    atomic_store(&worker.state, state)
    if atomic_load(&worker.is_blocked):
        pthread_mutex_lock(&worker.mutex)
        pthread_cond_signal(&worker.condition)
        pthread_mutex_unlock(&worker.mutex)


cdef bint start_worker(Worker *worker) noexcept nogil:
    """Start a thread that receives no signals. Return whether the system allowed it."""
    cdef sigset_t all_signals, caller_signals
    cdef pthread_attr_t attributes
    memset(worker, 0, sizeof(Worker))
    pthread_mutex_init(&worker.mutex, NULL)
    pthread_cond_init(&worker.condition, NULL)
    pthread_attr_init(&attributes)
    pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES)
    sigfillset(&all_signals)
    pthread_sigmask(SIG_SETMASK, &all_signals, &caller_signals)
    cdef int error = pthread_create(&worker.thread, &attributes, run_worker, worker)
    pthread_sigmask(SIG_SETMASK, &caller_signals, NULL)
    pthread_attr_destroy(&attributes)
    return error == 0


cdef int acquire_threads(Py_ssize_t n_threads) noexcept nogil:
    """Return how many threads the caller may use. With more than one it owns the pool."""
    global n_pool_threads
    if n_threads < 2 or task_depth or not compare_and_set(&is_pool_in_use, False, True):
        return 1
    while n_pool_threads < min(n_threads, MAX_THREADS) and start_worker(&workers[n_pool_threads]):
        n_pool_threads += 1
    if n_pool_threads > 1:
        return min(n_threads, n_pool_threads)
    atomic_store(&is_pool_in_use, False)
    return 1


cdef void wait_for_worker(Worker *worker) noexcept nogil:
    cdef long long start = get_time_ns()
    cdef timespec interval = timespec(0, SLEEP_NS)
    while atomic_load(&worker.state) != IDLE:
        if get_time_ns() - start < POLL_NS:
            sched_yield()
        else:
            nanosleep(&interval, NULL)


cdef int run_caller_tasks(Loop *loop) except -1 nogil:
    cdef long long last_check = get_time_ns()
    run_task(loop, 0, 0)
    while run_next_task(loop, 0):
        if not task_depth and get_time_ns() - last_check > SIGNAL_CHECK_INTERVAL_NS:
            with gil:
                PyErr_CheckSignals()
            last_check = get_time_ns()
    return 0


cdef int parallel_for(Task task, void *context, Py_ssize_t n_tasks,
                      Py_ssize_t n_threads) except -1 nogil:
    if n_tasks < 1:
        return 0
    cdef int i, n_acquired = acquire_threads(min(n_threads, n_tasks))
    cdef Loop loop = Loop(task, context, n_tasks, n_acquired)
    for i in range(1, n_acquired):
        workers[i].loop = &loop
        notify_worker(&workers[i], OFFERED)
    try:
        run_caller_tasks(&loop)
    finally:
        atomic_store(&loop.next_task, n_tasks)
        for i in range(1, n_acquired):  # The caller never waits for a worker to wake up.
            if compare_and_set(&workers[i].state, OFFERED, IDLE):
                run_task(&loop, i, 0)
        for i in range(1, n_acquired):
            wait_for_worker(&workers[i])
        if n_acquired > 1:
            atomic_store(&is_pool_in_use, False)
    return 0


cdef void stop_idle_workers() noexcept nogil:
    """Join the workers before a fork. Waiting for a busy pool could deadlock on the GIL."""
    global n_pool_threads
    cdef int i
    if not compare_and_set(&is_pool_in_use, False, True):
        return
    for i in range(1, n_pool_threads):
        notify_worker(&workers[i], STOPPING)
        pthread_join(workers[i].thread, NULL)
        pthread_cond_destroy(&workers[i].condition)
        pthread_mutex_destroy(&workers[i].mutex)
    n_pool_threads = 1
    atomic_store(&is_pool_in_use, False)


cdef void reset_pool_in_child() noexcept nogil:
    global n_pool_threads
    n_pool_threads = 1
    atomic_store(&is_pool_in_use, False)


if pthread_atfork(stop_idle_workers, NULL, reset_pool_in_child):
    raise MemoryError("Could not register the fork handlers of the thread pool.")


cdef bint is_inside_task() noexcept nogil:
    return task_depth > 0


cdef int check_signals_periodically(double *work, double n_operations) except -1 nogil:
    work[0] += n_operations
    if work[0] > SIGNAL_CHECK_INTERVAL_OPERATIONS:
        work[0] = 0
        with gil:
            PyErr_CheckSignals()
    return 0


def is_running_task():
    """Return whether this thread is inside a task of a parallel loop."""
    return is_inside_task()


def call_as_task(function, argument):
    """Return function(argument), with every kernel that it calls kept on this thread."""
    global task_depth
    task_depth += 1
    try:
        return function(argument)
    finally:
        task_depth -= 1
