from infx.bench.report import write

write(prompts=10)
