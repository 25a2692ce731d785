data {
  int N_seen;
  array[N_seen, 6] int seen;
  array[N_seen] int animals;
}
transformed data {
  // The likelihood needs only these counts.
  vector[5] survived = rep_vector(0, 5);
  vector[6] last_seen = rep_vector(0, 6);
  real caught = 0;
  for (i in 1:N_seen) {
    int first = 0;
    int last = 0;
    for (t in 1:6) {
      if (seen[i, t] == 1) {
        if (first == 0) first = t;
        last = t;
      }
    }
    last_seen[last] += animals[i];
    for (t in (first + 1):last) {
      survived[t - 1] += animals[i];
      caught += animals[i] * seen[i, t];
    }
  }
}
parameters {
  vector<lower=0, upper=1>[5] survival;
  real<lower=0, upper=1> detection;
}
model {
  vector[6] never_again;
  never_again[6] = 1;
  for (k in 1:5) {
    never_again[6 - k] = 1 - survival[6 - k] + survival[6 - k] * (1 - detection) * never_again[7 - k];
  }
  target += dot_product(survived, log(survival)) + dot_product(last_seen, log(never_again));
  target += caught * log(detection) + (sum(survived) - caught) * log1m(detection);
}
