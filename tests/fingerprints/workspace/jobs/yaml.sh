serve recipe.yaml
