// Keeps 3,000 arrays of 5,000 doubles: 120 MB.
const kept = [];

function rememberRequest(seed) {
  kept.push(new Array(5000).fill(seed + 0.5));
}

function serve() {
  for (let request = 0; request < 3000; request++) {
    rememberRequest(request);
  }
}

serve();
console.log(kept.length);
