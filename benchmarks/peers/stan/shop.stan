data {
  int N_sales;
  vector[N_sales] sales;
  vector[N_sales] price;
}
transformed data {
  matrix[13, 13] transition = rep_matrix(0, 13, 13);
  transition[1, 1] = 1;
  transition[1, 2] = 1;
  transition[2, 2] = 1;
  for (k in 3:13) transition[3, k] = -1;
  for (k in 4:13) transition[k, k - 1] = 1;
}
parameters {
  real<lower=0> level_scale;
  real<lower=0> slope_scale;
  real<lower=0> season_scale;
  real per_price;
  real<lower=0> noise;
}
model {
  // The Kalman filter of a level, a slope and 11 seasonal states.
  vector[13] state = append_row(50, rep_vector(0, 12));
  matrix[13, 13] covariance = diag_matrix(append_row([400, 1]', rep_vector(25, 11)));
  vector[13] pushes = append_row(square([level_scale, slope_scale, season_scale]'), rep_vector(0, 10));
  vector[N_sales] errors;
  vector[N_sales] variances;
  for (t in 1:N_sales) {
    vector[13] tied = covariance[:, 1] + covariance[:, 3];
    variances[t] = tied[1] + tied[3] + square(noise);
    errors[t] = sales[t] - per_price * price[t] - state[1] - state[3];
    state = transition * (state + tied * (errors[t] / variances[t]));
    covariance = add_diag(transition * (covariance - tied * (tied' / variances[t])) * transition', pushes);
  }
  level_scale ~ normal(0, 1);
  slope_scale ~ normal(0, 0.1);
  season_scale ~ normal(0, 0.2);
  per_price ~ normal(0, 3);
  noise ~ normal(0, 2);
  target += normal_lpdf(errors | 0, sqrt(variances));
}
