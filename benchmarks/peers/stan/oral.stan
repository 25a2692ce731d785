data {
  int N_time;
  array[N_time] int subject;
  vector[N_time] time;
  vector[N_time] level;
}
transformed data {
  array[3] vector[N_time] since = {time, fmax(time - 12, 0), fmax(time - 24, 0)};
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
  // The system is linear, so the level is a sum of Bateman's curves.
  vector[N_time] rate = ke[subject];
  vector[N_time] amount = rep_vector(0, N_time);
  for (dose in 1:3) amount += exp(-rate .* since[dose]) - exp(-ka * since[dose]);
  amount = 100 * ka * amount ./ (ka - rate);
  ka ~ lognormal(0, 0.5);
  volume ~ lognormal(3, 0.5);
  usual ~ normal(-2, 0.5);
  spread ~ normal(0, 0.5);
  ke ~ lognormal(usual, spread);
  noise ~ normal(0, 0.3);
  level ~ lognormal(log(amount / volume), noise);
}
