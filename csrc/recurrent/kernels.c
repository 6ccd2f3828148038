// What LSTM and GRU cells do between their matrix products.
#include "recurrent/kernels.h"

#include "simd/math.h"

// These act on the lanes at hand, of one gate or of the state.
#define GATE(array, gate) vec_load_n(s.array + (gate) * s.units + i, n)
#define SET_GATE(array, gate, value) vec_store_n(s.array + (gate) * s.units + i, value, n)
#define STATE(array) GATE(array, 0)
#define SET_STATE(array, value) SET_GATE(array, 0, value)

INLINE vec sigmoid_slope(vec y) { return y * (1 - y); }
INLINE vec tanh_slope(vec y) { return vec_fma(-y, y, vec_splat(1)); }

INTERLEAVED static void lstm_step(const CellStep *step) {
  const CellStep s = *step;
  EACH_VECTOR(i, n, s.units, {
    const vec input = vec_sigmoid(GATE(projected, 0) + GATE(recurrent, 0));
    const vec forget = vec_sigmoid(GATE(projected, 1) + GATE(recurrent, 1));
    const vec candidate = vec_tanh(GATE(projected, 2) + GATE(recurrent, 2));
    const vec output = vec_sigmoid(GATE(projected, 3) + GATE(recurrent, 3));
    const vec before = STATE(memory);
    SET_STATE(memory, vec_fma(forget, before, input * candidate));
    SET_STATE(hidden, output);
    if (s.gates) {
      SET_GATE(gates, 0, input), SET_GATE(gates, 1, forget);
      SET_GATE(gates, 2, candidate), SET_GATE(gates, 3, output);
    }
    if (s.inner) SET_STATE(inner, before);
  });
  // In a loop of its own, since one chain of two functions is too long for the CPU to overlap.
  EACH_VECTOR(i, n, s.units, SET_STATE(hidden, STATE(hidden) * vec_tanh(STATE(memory))));
}

static void lstm_step_grad(const CellGradStep *step) {
  const CellGradStep s = *step;
  EACH_VECTOR(i, n, s.units, {
    const vec input = GATE(gates, 0), forget = GATE(gates, 1);
    const vec candidate = GATE(gates, 2), output = GATE(gates, 3), before = STATE(inner);
    const vec squashed = vec_tanh(vec_fma(forget, before, input * candidate));
    const vec dhidden = s.dy ? STATE(dhidden) + STATE(dy) : STATE(dhidden);
    const vec dmemory = vec_fma(dhidden * output, tanh_slope(squashed), STATE(dmemory));
    const vec dgates[] = {
        dmemory * candidate * sigmoid_slope(input), dmemory * before * sigmoid_slope(forget),
        dmemory * input * tanh_slope(candidate), dhidden * squashed * sigmoid_slope(output)};
    UNROLL for (size_t gate = 0; gate < 4; gate++) {
      SET_GATE(dprojected, gate, dgates[gate]), SET_GATE(drecurrent, gate, dgates[gate]);
    }
    SET_STATE(dmemory, dmemory * forget);
    SET_STATE(dhidden, vec_zero());
  });
}

INTERLEAVED static void gru_step(const CellStep *step) {
  const CellStep s = *step;
  EACH_VECTOR(i, n, s.units, {
    const vec reset = vec_sigmoid(GATE(projected, 0) + GATE(recurrent, 0));
    const vec update = vec_sigmoid(GATE(projected, 1) + GATE(recurrent, 1));
    const vec term = GATE(recurrent, 2);
    const vec candidate = vec_tanh(vec_fma(reset, term, GATE(projected, 2)));
    SET_STATE(hidden, vec_fma(update, STATE(hidden) - candidate, candidate));
    if (s.gates)
      SET_GATE(gates, 0, reset), SET_GATE(gates, 1, update), SET_GATE(gates, 2, candidate);
    if (s.inner) SET_STATE(inner, term);
  });
}

static void gru_step_grad(const CellGradStep *step) {
  const CellGradStep s = *step;
  EACH_VECTOR(i, n, s.units, {
    const vec reset = GATE(gates, 0), update = GATE(gates, 1), candidate = GATE(gates, 2);
    const vec dhidden = s.dy ? STATE(dhidden) + STATE(dy) : STATE(dhidden);
    const vec dcandidate = dhidden * (1 - update) * tanh_slope(candidate);
    const vec dreset = dcandidate * STATE(inner) * sigmoid_slope(reset);
    const vec dupdate = dhidden * (STATE(previous) - candidate) * sigmoid_slope(update);
    SET_GATE(dprojected, 0, dreset), SET_GATE(drecurrent, 0, dreset);
    SET_GATE(dprojected, 1, dupdate), SET_GATE(drecurrent, 1, dupdate);
    SET_GATE(dprojected, 2, dcandidate), SET_GATE(drecurrent, 2, dcandidate * reset);
    SET_STATE(dhidden, dhidden * update);
  });
}

DEFINE_KERNELS(recurrent) = {{[CELL_LSTM] = lstm_step, [CELL_GRU] = gru_step},
                             {[CELL_LSTM] = lstm_step_grad, [CELL_GRU] = gru_step_grad}};
