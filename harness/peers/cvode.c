/* A loop over trajectories around SUNDIALS 7's CVODE. The text before this defines the model:
   STATES, SWEPT, EVENTS, WATCHES, DIRECTIONS, STOPS_AT, slopes(), jacobian(), conditions() and act(). */

#include <string.h>

/* The wheel that holds the libraries has no headers. */
typedef void *Handle;
enum { ADAMS = 1, BDF = 2, NORMAL = 1, ROOT_RETURN = 2 };
int SUNContext_Create(int, Handle *), SUNContext_Free(Handle *);
Handle N_VMake_Serial(long, const double *, Handle), SUNDenseMatrix(long, long, Handle);
Handle SUNLinSol_Dense(Handle, Handle, Handle), SUNNonlinSol_FixedPoint(Handle, int, Handle), CVodeCreate(int, Handle);
double *N_VGetArrayPointer(Handle), *SUNDenseMatrix_Data(Handle);
void N_VDestroy(Handle), SUNMatDestroy(Handle), CVodeFree(Handle *);
int SUNLinSolFree(Handle), SUNNonlinSolFree(Handle);
int CVodeInit(Handle, void *, double, Handle), CVodeReInit(Handle, double, Handle), CVodeRootInit(Handle, int, void *);
int CVodeSVtolerances(Handle, double, Handle), CVodeSetMaxNumSteps(Handle, long), CVodeSetStopTime(Handle, double);
int CVodeSetLinearSolver(Handle, Handle, Handle), CVodeSetNonlinearSolver(Handle, Handle), CVodeSetJacFn(Handle, void *);
int CVodeSetRootDirection(Handle, const int *), CVodeGetRootInfo(Handle, int *), CVodeSetNoInactiveRootWarn(Handle);
int CVodeSetUserData(Handle, void *), CVode(Handle, double, Handle, double *, int);

typedef struct {
    Handle cvode, vector;
    const double *p;
    double t, end, u[STATES], offsets[EVENTS + 1];
    int counts[EVENTS + 1], stopped;
} Trajectory;

static int on_slopes(double t, Handle u, Handle out, Trajectory *it) {
    slopes(t, N_VGetArrayPointer(u), it->p, N_VGetArrayPointer(out));
    return 0;
}

static int on_jacobian(double t, Handle u, Handle f, Handle out, Trajectory *it, Handle a, Handle b, Handle c) {
    jacobian(t, N_VGetArrayPointer(u), it->p, SUNDenseMatrix_Data(out));
    return 0;
}

static int on_conditions(double t, Handle u, double *out, Trajectory *it) {
    conditions(t, N_VGetArrayPointer(u), it->p, out);
    for (int e = 0; e < EVENTS; e++) out[e] -= it->offsets[e];
    return 0;
}

static void happen(Trajectory *it, int event) {
    act(event, it->t, it->u, it->p);
    it->stopped |= ++it->counts[event] == STOPS_AT[event];
}

static void restart(Trajectory *it) {
    CVodeReInit(it->cvode, it->t, it->vector);
    CVodeSetStopTime(it->cvode, it->end);
}

static void cross(Trajectory *it) {
    int found[EVENTS + 1];
    double before[EVENTS + 1], after[EVENTS + 1];
    CVodeGetRootInfo(it->cvode, found);
    conditions(it->t, it->u, it->p, before);
    for (int e = 0; e < EVENTS; e++)
        if (found[e]) happen(it, e);
    conditions(it->t, it->u, it->p, after);
    /* A root lies a rounding past zero, and CVODE ignores a start only on an exact zero. */
    for (int e = 0; e < EVENTS; e++) it->offsets[e] = found[e] && after[e] == before[e] ? after[e] : 0;
    restart(it);
}

/* Returns whether it got there. */
static int reach(Trajectory *it, double t, double rounding) {
    while (!it->stopped && fabs(t - it->t) > rounding) {
        int flag = CVode(it->cvode, t, it->vector, &it->t, NORMAL);
        if (flag < 0) return 0;
        if (flag == ROOT_RETURN) cross(it);
    }
    return 1;
}

/* u0, swept and out have a row for each trajectory, and due one for each stop. */
void solve(long n, const double *u0, const double *swept, double *out, int stiff, double rtol, const double *atol,
           long max_steps, double rounding, long n_stops, const double *stops, const long *due, long n_saves,
           const double *saves, const long *leg_of_save) {
    Trajectory it = {0};
    Handle context, matrix = 0, linear = 0, iteration = 0;
    SUNContext_Create(0, &context);
    Handle tolerances = N_VMake_Serial(STATES, atol, context);
    it.vector = N_VMake_Serial(STATES, it.u, context);
    it.cvode = CVodeCreate(stiff ? BDF : ADAMS, context);
    CVodeInit(it.cvode, on_slopes, stops[0], it.vector);
    CVodeSetUserData(it.cvode, &it);
    CVodeSVtolerances(it.cvode, rtol, tolerances);
    CVodeSetMaxNumSteps(it.cvode, max_steps);
    if (stiff) {
        matrix = SUNDenseMatrix(STATES, STATES, context);
        CVodeSetLinearSolver(it.cvode, linear = SUNLinSol_Dense(it.vector, matrix, context), matrix);
        CVodeSetJacFn(it.cvode, on_jacobian);
    } else {
        CVodeSetNonlinearSolver(it.cvode, iteration = SUNNonlinSol_FixedPoint(it.vector, 0, context));
    }
    if (WATCHES) {
        CVodeRootInit(it.cvode, EVENTS, on_conditions);
        CVodeSetRootDirection(it.cvode, DIRECTIONS);
        CVodeSetNoInactiveRootWarn(it.cvode);
    }

    for (long row = 0; row < n; row++) {
        double *kept = out + row * n_saves * STATES;
        int ok = 1;
        memcpy(it.u, u0 + row * STATES, sizeof it.u);
        memset(it.counts, 0, sizeof it.counts);
        memset(it.offsets, 0, sizeof it.offsets);
        it.p = swept + row * SWEPT;
        it.stopped = 0;
        for (long leg = 0, save = 0; ok && leg < n_stops; leg++) {
            it.t = stops[leg];
            it.end = stops[leg + 1 < n_stops ? leg + 1 : leg];
            for (int e = 0; e < EVENTS; e++)
                if (due[leg * EVENTS + e] && !it.stopped) happen(&it, e);
            if (it.end != it.t) restart(&it);
            for (; ok && save < n_saves && leg_of_save[save] == leg; save++) {
                ok = reach(&it, saves[save], rounding);
                memcpy(kept + save * STATES, it.u, sizeof it.u);
            }
            ok = ok && reach(&it, it.end, rounding);
        }
        if (!ok) kept[0] = NAN;
    }

    CVodeFree(&it.cvode);
    if (stiff) {
        SUNLinSolFree(linear);
        SUNMatDestroy(matrix);
    } else {
        SUNNonlinSolFree(iteration);
    }
    N_VDestroy(it.vector);
    N_VDestroy(tolerances);
    SUNContext_Free(&context);
}
