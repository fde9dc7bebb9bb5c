from infx.bench.report import write

write(num_requests_successful=20)
