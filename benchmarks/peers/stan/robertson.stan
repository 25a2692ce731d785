functions {
  vector reactions(real t, vector y, vector k) {
    real forward = k[1] * y[1];
    real back = k[2] * y[2] * y[3];
    real onward = k[3] * square(y[2]);
    vector[3] change;
    change[1] = back - forward;
    change[2] = forward - back - onward;
    change[3] = onward;
    return change;
  }
}
data {
  int N_times;
  array[N_times] real times;
  matrix[N_times, 3] y;
}
parameters {
  vector<offset=log([0.1, 1e4, 1e7]')>[3] log_k;
}
transformed parameters {
  vector[3] k = exp(log_k);
}
model {
  array[N_times] vector[3] amounts = ode_bdf_tol(reactions, [1, 0, 0]', 0.0, times, 1e-6, 1e-10, 2000, k);
  log_k ~ normal(log([0.1, 1e4, 1e7]'), 1);
  for (t in 1:N_times) y[t]' ~ lognormal(log(amounts[t]), 0.05);
}
