# Two hosts of eight GPUs, under Kubeflow's MPI Operator. Set the image, then:
#
#   kubectl apply -f mpijob.yaml
#   kubectl logs -f job/collbench-launcher
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: collbench
spec:
  slotsPerWorker: 8
  launcherCreationPolicy: WaitForWorkersReady
  runPolicy:
    cleanPodPolicy: Running
    # A retry would hide the fault that ended the first run.
    backoffLimit: 0
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: launcher
              image: REGISTRY/collbench
              # mpirun starts one rank in each slot of the operator's host file.
              command: [mpirun, --allow-run-as-root, --bind-to, none, -x, LD_LIBRARY_PATH, collbench]
              args: [--backend, nccl, --collective, all_reduce, -b, "8", -e, 1G, --iters, auto]
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: worker
              image: REGISTRY/collbench
              readinessProbe:
                tcpSocket: {port: 22}
              resources:
                # Add your cluster's RDMA resource here. Without it, NCCL measures the pods' TCP network.
                limits: {nvidia.com/gpu: 8}
              securityContext:
                capabilities: {add: [IPC_LOCK]}
              volumeMounts:
                - {name: shm, mountPath: /dev/shm}
          volumes:
            # A container's own /dev/shm is 64 MiB, which is too little for NCCL.
            - name: shm
              emptyDir: {medium: Memory}
