# A training step in the driver: its targets, its programs, its schedule, and the seal of its file.

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t

cdef extern from "runtime/targets.h" nogil:
    const char *TARGET_WORDS
    enum:
        IGNORED_LABEL
    ctypedef enum TargetKind:
        TARGET_LABELS
    ctypedef struct CTargetRule "TargetRule":
        TargetKind kind
        size_t classes
        Bool ignores
        int64_t ignore_index
        const double *class_weights
    ctypedef struct Targets:
        const void *data
        size_t count
        Bool is_wide
    size_t nnacl_first_bad_target(const CTargetRule *rule, Targets given)
    void nnacl_copy_targets(const CTargetRule *rule, Targets given, void *copy)
    double nnacl_target_terms(const CTargetRule *rule, const void *copy, size_t count)

cdef extern from "runtime/step.h" nogil:
    ctypedef struct Dials:
        pass
    ctypedef struct Counter:
        pass
    ctypedef struct Progress:
        uint64_t steps, updates, pending_steps
        double pending_rows
    ctypedef struct Trainer:
        CProgram *backup
        CProgram *restore
        CProgram *measure
        CProgram *clip
        CProgram *accumulate
        CProgram *release
        CProgram *update
        Dials *dials
        Counter *counter
        double *rates
        size_t groups
        double lr, lr_factor
        uint64_t steps_per_update
        double clip_norm, largest_norm
        Bool averages
        Progress progress
    ctypedef struct Schedule:
        double warmup, cosine_steps, floor, factor
        const double *milestones
        size_t milestone_count
    int nnacl_take_step(Trainer *, Host *, CProgram *gradients, const float *loss, double weight)
    int nnacl_update(Trainer *, Host *)
    double nnacl_schedule_factor(const Schedule *schedule, double updates)

cdef extern from "runtime/model.h":
    ctypedef struct Seal:
        pass
    Seal nnacl_seal(const void *program, size_t bytes)

IGNORED = IGNORED_LABEL
TARGET_KINDS = tuple(TARGET_WORDS.decode().lower().split())


cdef void *memory(cnp.ndarray array, int type, size_t size) except NULL:
    """Of an array that C may read and write ``size`` bytes of."""
    if type_bit(array) != type or not cnp.PyArray_ISCARRAY(array):
        raise TypeError("the driver needs a plain, writable array of another type")
    if <size_t>cnp.PyArray_NBYTES(array) != size:
        raise ValueError(f"the driver needs an array of {size} bytes")
    return cnp.PyArray_DATA(array)


cdef bint is_real(cnp.ndarray array) noexcept:
    return cnp.PyArray_ISFLOAT(array) or cnp.PyArray_ISINTEGER(array) or cnp.PyArray_ISBOOL(array)


@cython.final
cdef class TargetRule:
    """What a built-in loss asks of its targets. Labels are int32 or int64, all else float32."""

    cdef CTargetRule c
    cdef readonly object kind, ignore_index, class_weights

    def __cinit__(self, str kind, size_t classes=1, ignore_index=None, class_weights=None):
        self.kind, self.ignore_index, self.class_weights = kind, ignore_index, class_weights
        self.c.kind, self.c.classes = TARGET_KINDS.index(kind), max(classes, <size_t>1)
        if ignore_index is not None:
            self.c.ignores, self.c.ignore_index = True, ignore_index
        if class_weights is not None:
            self.c.class_weights = <double *>memory(
                class_weights, FLOAT64, self.c.classes * sizeof(double))

    cdef bint suits(self, cnp.ndarray array) noexcept:
        cdef int types = INT32 | INT64 if self.c.kind == TARGET_LABELS else FLOAT32
        return type_bit(array) & types and cnp.PyArray_ISCARRAY_RO(array)

    cdef Targets targets(self, cnp.ndarray array) except *:
        if not self.suits(array):
            raise TypeError(f"{self.kind} cannot be this array of {array.dtype}")
        return Targets(cnp.PyArray_DATA(array), cnp.PyArray_SIZE(array), type_bit(array) == INT64)

    def first_fault(self, cnp.ndarray given not None):
        """The flat index of the first element that breaks the rule, or None."""
        cdef Targets targets = self.targets(given)
        cdef size_t index = nnacl_first_bad_target(&self.c, targets)
        return index if index < targets.count else None

    def labels(self, cnp.ndarray given not None):
        """Checked labels as the kernels take them."""
        cdef cnp.ndarray copy = cnp.PyArray_EMPTY(
            cnp.PyArray_NDIM(given), cnp.PyArray_DIMS(given), cnp.NPY_INT32, 0)
        nnacl_copy_targets(&self.c, self.targets(given), cnp.PyArray_DATA(copy))
        return copy

    def terms(self, cnp.ndarray checked not None):
        """What a mean divides by, for targets as the kernels take them."""
        cdef Targets targets = self.targets(checked)
        return nnacl_target_terms(&self.c, targets.data, targets.count)

    cdef cnp.ndarray converted(self, cnp.ndarray y, cnp.ndarray port):
        """Return targets as the loss would make them, where it checks nothing before that."""
        if self.c.kind == TARGET_LABELS:
            is_narrow = cnp.PyArray_ISINTEGER(y) and cnp.PyArray_ITEMSIZE(y) < 4
            return y.astype(np.int32) if is_narrow else y
        if self.kind == "probabilities" or not is_real(y):
            return y
        if cnp.PyArray_NDIM(y) + 1 == cnp.PyArray_NDIM(port):
            y = y[..., None]
        return y if self.suits(y) else y.astype(np.float32, order="C")

    def refill(self, list ports not None, x, y):
        """Fill a step's input, target and perhaps divisor, and return the target's terms.

        It returns None, and fills nothing, unless x and y are arrays that fit and pass.
        """
        if not (2 <= len(ports) <= 3 and cnp.PyArray_CheckExact(x) and cnp.PyArray_CheckExact(y)):
            return None
        cdef cnp.ndarray x_port = ports[0], y_port = ports[1]
        if not (type_bit(x_port) == FLOAT32 and is_real(x) and cnp.PyArray_SAMESHAPE(x, x_port)):
            return None
        y = self.converted(y, y_port)
        if not (self.suits(y) and cnp.PyArray_SAMESHAPE(y, y_port) and self.suits(y_port)):
            return None
        cdef Targets targets = self.targets(y)
        if nnacl_first_bad_target(&self.c, targets) < targets.count:
            return None
        cdef void *copy = cnp.PyArray_DATA(y_port)
        fill_port(x_port, x)
        if targets.count <= BRIEF:
            nnacl_copy_targets(&self.c, targets, copy)
        else:
            with nogil:
                nnacl_copy_targets(&self.c, targets, copy)
        cdef double terms = nnacl_target_terms(&self.c, copy, targets.count)
        if len(ports) == 3:
            (<float *>memory(ports[2], FLOAT32, sizeof(float)))[0] = <float>terms
        return terms


cdef CProgram *program_in(dict programs, str name) except? NULL:
    cdef Program program = programs.get(name)
    if program is None:
        return NULL
    program.bind()
    return &program.c


@cython.final
cdef class Driver:
    """Takes steps with one set of programs and settings; csrc/runtime/step.h says what each is.

    ``rates`` has two rows: the rates that the update reads, and the groups' factors.
    """

    cdef Trainer c
    cdef readonly dict programs
    cdef readonly cnp.ndarray dials, rates, counter

    def __cinit__(self, programs, cnp.ndarray dials not None, cnp.ndarray rates not None,
                  double largest_norm, cnp.ndarray counter=None, accumulate=1, clip_norm=None,
                  bint averages=True):
        self.programs, self.dials, self.rates, self.counter = dict(programs), dials, rates, counter
        self.c.backup = program_in(self.programs, "backup")
        self.c.restore = program_in(self.programs, "restore")
        self.c.measure = program_in(self.programs, "measure")
        self.c.clip = program_in(self.programs, "clip")
        self.c.accumulate = program_in(self.programs, "accumulate")
        self.c.release = program_in(self.programs, "release")
        self.c.update = program_in(self.programs, "update")
        self.c.dials = <Dials *>memory(dials, FLOAT64, sizeof(Dials))
        self.c.groups = rates.size // 2
        self.c.rates = <double *>memory(rates, FLOAT64, 2 * self.c.groups * sizeof(double))
        if counter is not None:
            self.c.counter = <Counter *>memory(counter, INT64, sizeof(Counter))
        self.c.steps_per_update, self.c.clip_norm = min(accumulate, 2**63), clip_norm or 0
        self.c.largest_norm, self.c.averages = largest_norm, averages

    cdef Trainer starting_at(self, position, double lr, double lr_factor) except *:
        cdef Trainer trainer = self.c
        trainer.lr, trainer.lr_factor = lr, lr_factor
        if position is not None:
            trainer.progress = Progress(
                position.steps, position.updates, position.pending_steps, position.pending_rows)
        return trainer

    def step(self, Program gradients, cnp.ndarray loss, double weight, position, latest,
             double lr, double lr_factor):
        """``gradients`` writes ``loss``, which is returned.

        Counts the step in ``position`` and clears ``latest.skipped`` if it is taken. No signal can
        come between the step and that.
        """
        cdef Trainer trainer = self.starting_at(position, lr, lr_factor)
        cdef const float *value = <float *>memory(loss, FLOAT32, sizeof(float))
        cdef Run run = Run.__new__(Run)
        cdef int status
        (<Program?>gradients).bind()
        with nogil:
            status = nnacl_take_step(&trainer, &run.c.host, &gradients.c, value, weight)
        if status != NNACL_NOT_FINITE:
            run.finish(status)
            record(trainer.progress, position)
            latest.skipped = False
        return value[0]

    def update(self, position, double lr, double lr_factor):
        """From the pending steps or, if there are none, from the gradients as they stand."""
        cdef Trainer trainer = self.starting_at(position, lr, lr_factor)
        cdef Run run = Run.__new__(Run)
        cdef int status
        with nogil:
            status = nnacl_update(&trainer, &run.c.host)
        run.finish(status)
        record(trainer.progress, position)

    def update_if_finite(self, double lr):
        """From the gradients as they stand. Returns whether they were."""
        cdef Trainer trainer = self.starting_at(None, lr, 1)
        cdef Run run = Run.__new__(Run)
        cdef int status
        with nogil:
            status = nnacl_take_step(&trainer, &run.c.host, NULL, NULL, 1)
        if status != NNACL_NOT_FINITE:
            run.finish(status)
        return status == NNACL_OK


cdef int record(Progress progress, position) except -1:
    position.steps, position.updates = progress.steps, progress.updates
    position.pending_steps, position.pending_rows = progress.pending_steps, progress.pending_rows
    return 0


def schedule_factor(double updates, double warmup, double cosine_steps, double floor,
                    double factor, milestones):
    cdef Schedule schedule = Schedule(warmup, cosine_steps, floor, factor, NULL, len(milestones))
    cdef cnp.ndarray points
    if schedule.milestone_count:
        points = np.array(milestones, float)
        schedule.milestones = doubles(points)
    return nnacl_schedule_factor(&schedule, updates)


def sealed(bytes program not None):
    """A file's first tensor, which tells the C library that the program is whole and its own."""
    cdef Seal seal = nnacl_seal(<const char *>program, len(program))
    cdef bytes whole = (<char *>&seal)[:sizeof(seal)] + program
    return whole + bytes(-len(whole) % 64)
