functions {
  vector absorption(real t, vector y, real ka, real ke) {
    vector[2] change;
    change[1] = -ka * y[1];
    change[2] = ka * y[1] - ke * y[2];
    return change;
  }
}
data {
  int N_time;
  array[N_time] int subject;
  vector[N_time] time;
  vector[N_time] level;
}
parameters {
  real<lower=0> ka;
  real<lower=0> volume;
  real usual;
  real<lower=0> spread;
  vector<lower=0>[6] ke;
  real<lower=0> noise;
}
model {
  // Each subject has five rows: three after the first dose, and two after the last.
  vector[N_time] amount;
  for (s in 1:6) {
    int row = 5 * (s - 1);
    vector[2] dose = [100, 0]';
    array[4] vector[2] early = ode_rk45(absorption, dose, 0.0, {time[row + 1], time[row + 2], time[row + 3], 12.0}, ka, ke[s]);
    array[1] vector[2] between = ode_rk45(absorption, early[4] + dose, 12.0, {24.0}, ka, ke[s]);
    array[2] vector[2] late = ode_rk45(absorption, between[1] + dose, 24.0, {time[row + 4], time[row + 5]}, ka, ke[s]);
    for (k in 1:3) amount[row + k] = early[k, 2];
    for (k in 1:2) amount[row + 3 + k] = late[k, 2];
  }
  ka ~ lognormal(0, 0.5);
  volume ~ lognormal(3, 0.5);
  usual ~ normal(-2, 0.5);
  spread ~ normal(0, 0.5);
  ke ~ lognormal(usual, spread);
  noise ~ normal(0, 0.3);
  level ~ lognormal(log(amount / volume), noise);
}
