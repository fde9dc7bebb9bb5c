branches: { name: branches, runner: lab, image: "a/b:1", scenarios: { matrix: [{ size: [1, 2] }] } }
python: { name: python, runner: lab, image: "a/b:1", scenarios: { matrix: [{ size: [1, 2] }] } }
recipe: { name: recipe, runner: lab, image: "a/b:1", scenarios: { matrix: [{ size: [1, 2] }] } }
yaml: { name: yaml, runner: lab, image: "a/b:1", scenarios: { matrix: [{ size: [1, 2] }] } }
files: { name: files, runner: lab, image: "a/b:1", scenarios: { matrix: [{ size: [1, 2] }] } }
nested: { name: nested, runner: lab, image: "a/b:1", scenarios: { matrix: [{ size: [1, 2] }] } }
widened: { name: widened, runner: lab, image: "a/b:1", scenarios: { matrix: [{ size: [1, 2] }] } }
direct: { name: direct, runner: queued, image: "a/b:1", scenarios: { matrix: [{ size: [1, 2] }] } }
