cd tools || exit
bash ../jobs/branches.sh
../jobs/direct.sh
docker run -v "$PWD/..:/work" image bash /work/jobs/yaml.sh
