data {
  int N_y;
  array[N_y] int animal;
  vector[N_y] age;
  vector[N_y] y;
}
transformed data {
  real middle = mean(age);
  vector[N_y] centred_age = age - middle;
}
parameters {
  real mu_alpha;
  real mu_beta;
  real<lower=0> sigma_alpha;
  real<lower=0> sigma_beta;
  real<lower=0> sigma;
  vector[30] at_middle;  // The data fix the weight at the middle age apart from the slope.
  vector[30] beta;
}
model {
  mu_alpha ~ normal(100, 100);
  mu_beta ~ normal(0, 10);
  sigma_alpha ~ normal(0, 20);
  sigma_beta ~ normal(0, 2);
  sigma ~ normal(0, 20);
  beta ~ normal(mu_beta, sigma_beta);
  at_middle ~ normal(mu_alpha + beta * middle, sigma_alpha);
  y ~ normal(at_middle[animal] + beta[animal] .* centred_age, sigma);
}
generated quantities {
  vector[30] alpha = at_middle - beta * middle;
}
