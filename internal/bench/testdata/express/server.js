// Usage: node server.js CONFIG, where CONFIG is a JSON file made from config.tmpl.
const express = require("express");
const { rateLimit } = require("express-rate-limit");

const { port, routes } = JSON.parse(require("fs").readFileSync(process.argv[2], "utf8"));
const app = express();
for (const [name, options] of Object.entries(routes)) {
  app.use(`/${name}/`, rateLimit(options));
}
app.use((req, res) => setTimeout(() => res.json({}), Number(req.query.ms ?? 0)));
app.listen(port, "127.0.0.1");
