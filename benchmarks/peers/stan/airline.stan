data {
  int N_passengers;
  vector[N_passengers] passengers;
}
transformed data {
  int N = N_passengers;
  int n = N - 13;
  vector[N] y = log(passengers);
  vector[n] w = y[14:N] - y[13:N - 1] - y[2:N - 12] + y[1:n];
}
parameters {
  real<lower=0> scale;
  vector<lower=-1, upper=1>[1] ma;
  vector<lower=-1, upper=1>[1] seasonal_ma;
}
model {
  // The differences are a moving average of order 13. The Schur recursion factors their Toeplitz covariance, one
  // column of 14 entries at a time.
  vector[14] column = rep_vector(0, 14);
  vector[14] other;
  vector[14] expected = rep_vector(0, 14);
  vector[n] errors;
  vector[n] variances;
  column[1] = (1 + square(ma[1])) * (1 + square(seasonal_ma[1]));
  column[2] = ma[1] * (1 + square(seasonal_ma[1]));
  column[12] = ma[1] * seasonal_ma[1];
  column[13] = (1 + square(ma[1])) * seasonal_ma[1];
  column[14] = ma[1] * seasonal_ma[1];
  other = column;
  for (t in 1:n) {
    vector[14] shifted = append_row(other[2:14], 0);
    real reflection = shifted[1] / column[1];
    variances[t] = column[1];
    errors[t] = w[t] - expected[1];
    expected = append_row(expected[2:14] + column[2:14] * (errors[t] / column[1]), 0);
    other = shifted - reflection * column;
    column -= reflection * shifted;
  }
  scale ~ normal(0, 0.1);
  target += normal_lpdf(errors | 0, scale * sqrt(variances));
}
