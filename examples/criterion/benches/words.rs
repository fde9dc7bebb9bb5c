use std::hint::black_box;

use criterion::{criterion_group, criterion_main, Criterion};

fn benches(criterion: &mut Criterion) {
    let text = "one two three ".repeat(100);
    criterion.bench_function("count", |bencher| bencher.iter(|| words::count(black_box(&text))));
    criterion.bench_function("longest", |bencher| bencher.iter(|| words::longest(black_box(&text))));
}

criterion_group!(all, benches);
criterion_main!(all);
