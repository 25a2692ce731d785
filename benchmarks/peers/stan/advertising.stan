data {
  int N_visits;
  vector[N_visits] visits;
  vector[N_visits] spend;
}
parameters {
  real<lower=0> drift;
  real<lower=0> noise;
}
model {
  // The Kalman filter of the baseline a and the slope b, entry by entry.
  real a = 20;
  real b = 0;
  real aa = 100;
  real ab = 0;
  real bb = 25;
  vector[N_visits] errors;
  vector[N_visits] variances;
  for (t in 1:N_visits) {
    real with_a = aa + ab * spend[t];
    real with_b = ab + bb * spend[t];
    variances[t] = with_a + with_b * spend[t] + square(noise);
    errors[t] = visits[t] - a - b * spend[t];
    real gain_a = with_a / variances[t];
    real gain_b = with_b / variances[t];
    a += gain_a * errors[t];
    b += gain_b * errors[t];
    aa -= gain_a * with_a;
    ab -= gain_a * with_b;
    bb += square(drift) - gain_b * with_b;
  }
  drift ~ normal(0, 0.5);
  noise ~ normal(0, 2);
  target += normal_lpdf(errors | 0, sqrt(variances));
}
