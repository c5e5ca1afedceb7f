#!/bin/sh
# Runs rounds of nccl-tests, and leaves their logs for `tacos diagnose`. The first argument is the folder of the logs.
#   NCCL_TESTS    the folder of all_reduce_perf and all_gather_perf, built with MPI, unless they are on the PATH
#   LAUNCH_FLAGS  more flags for the launcher, such as --mpi=pmix
#   TIMEOUT       the seconds after which a test counts as hung
set -eu
logs=${1:-nccl-logs}
gpus=@GPUS@
@ALLOCATE@mkdir -p "$logs"
# A later plan adds to the logs of an earlier one.
logs=$(mktemp -d "$logs/plan.XXXXXX")

# run NAME PROGRAM GPU HOST...: one rank on each GPU of the hosts, in their order, or only on that GPU
run() {
    log=$logs/$1.log hostfile=$logs/.$1.hosts program=${NCCL_TESTS:+$NCCL_TESTS/}$2 gpu=$3
    shift 3
    each=$gpus only=
    [ "$gpu" = all ] || each=1 only="CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=$gpu"
    for host; do
        for _ in $(seq "$each"); do printf '%s\n' "$host"; done
    done >"$hostfile"
    printf '%s\n' "@HOSTS_LINE@ $*" >"$log"
    ranks=$(($# * each))
    timeout -k 10 "${TIMEOUT:-300}" @LAUNCHER@ ${LAUNCH_FLAGS:-} \
        env $only "$program" -b 1G -e 4G -f 4 -g 1 </dev/null >>"$log" 2>&1 ||
        echo "The launcher exited with exit code $?" >>"$log"
    rm "$hostfile"
}

each_nic() {
    name=$1
    shift
    for nic in $(seq 0 $((gpus - 1))); do run "$name-gpu$nic" all_reduce_perf "$nic" "$@"; done
}
